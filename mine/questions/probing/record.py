"""Runs a model once over its batches, and keeps what the chosen layers gave."""

import difflib
import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mine.data.spool import Spool
from mine.errors import InputError
from mine.health.locate import tensors_in
from mine.io.names import listing
from mine.questions.probing.batches import Batch
from mine.questions.probing.layout import arranged, rows_first, sequence_channels

MOST_NAMES = 200  # in a message


@dataclass(frozen=True)
class Recording:
    layers: dict[str, np.ndarray]  # in the order in which they ran
    labels: np.ndarray
    inputs: np.ndarray | None


def find_layers(model: nn.Module, names: Sequence[str]) -> dict[str, nn.Module]:
    known = {name: module for name, module in model.named_modules(remove_duplicate=False) if name}
    choices = f"The model has {listing(list(known), MOST_NAMES)}."
    if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"layers must list names from model.named_modules(), as text, not {names!r}. {choices}")
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, known, n=1))
            raise InputError(f"There is no layer {name!r}.{hint} {choices}")
    return {name: known[name] for name in names}


def record(
    model: nn.Module, layers: dict[str, nn.Module], batches: Iterable[Batch], keep_inputs: bool, channels: str
) -> Recording:
    """In eval mode and without gradients. Each module's mode is put back, and the hooks are removed."""
    sequences = sequence_channels(model)
    labels: list[np.ndarray] = []
    ran: list[str] = []

    def keep(name: str, layer: nn.Module, _: Any, output: Any) -> None:
        if name in ran:
            raise InputError(
                f"The layer {name!r} runs more than once in a forward pass, so it is unclear which output is meant. "
                "Choose the layer before it, or the block around it."
            )
        ran.append(name)
        values = rows_first(_first_tensor(output, name), len(batch.label), layer, spools[name].title)
        spools[name].add(arranged(values, batch.mask, channels, sequences))

    with ExitStack() as stack, torch.no_grad():
        spools = {name: stack.enter_context(Spool(f"The output of {name!r}")) for name in layers}
        inputs = stack.enter_context(Spool("The input"))
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(keep, name)))
        for batch in batches:
            ran.clear()
            labels.append(batch.label)
            if keep_inputs:
                inputs.add(_input_of(batch, channels, sequences))
            model(*batch.args, **batch.kwargs)
            if idle := [name for name in layers if name not in ran]:
                raise InputError(
                    f"The model did not call {listing(idle)} in batch {len(labels) - 1} (counting from 0). Choose "
                    "layers that always run. For a ModuleList, name its members."
                )
        if not labels:
            raise InputError("batches is empty. If it is a generator, it may have been used up.")
        if len({label.shape[1:] for label in labels}) > 1:
            raise InputError("The labels' shape differs between batches. Give one label for each row, not each token.")
        outputs = {name: spools[name].array() for name in ran}
        return Recording(outputs, np.concatenate(labels), inputs.array() if keep_inputs else None)


def _first_tensor(output: Any, name: str) -> Tensor:
    values = next(tensors_in(output), None)
    if values is None:
        raise InputError(f"The layer {name!r} returns no tensor, but a {type(output).__name__}. Choose another.")
    return values.to_padded_tensor(math.nan) if values.is_nested else values


def _input_of(batch: Batch, channels: str, sequences: str) -> np.ndarray:
    values = rows_first(batch.input, len(batch.label), None, "The input")
    if batch.mask is not None and values.shape == batch.mask.shape:  # token ids
        return arranged(values[:, None], batch.mask, "first", sequences)
    return arranged(values, batch.mask, channels, sequences)
