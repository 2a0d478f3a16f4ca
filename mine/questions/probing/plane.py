"""The information plane across epochs."""

import copy
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from matplotlib.figure import Figure
from safetensors import SafetensorError
from safetensors.torch import load_model
from torch import nn

from mine.errors import InputError
from mine.questions.probing.api import probe
from mine.reporting.layer_plots import draw_epochs

WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model")  # under which a checkpoint holds the weights


class InformationPlane(Callback):
    """What each layer tells of the input and of the label, epoch by epoch (Shwartz-Ziv and Tishby, 2017).

    Call `add` yourself, or give it to Lightning's Trainer, which adds the untrained model as epoch 0 and then
    `every` so many epochs. The other arguments are those of `probe`, and an `output_dir` gets a folder for each epoch.

    Attributes:
        table: that of `probe` with `about_input`, with a row for each epoch and layer.
    """

    def __init__(self, batches: Iterable[Any], layers: Sequence[str], *, every: int = 1, **keywords: Any) -> None:
        if not (isinstance(every, int) and every > 0):
            raise InputError(f"every must be a whole number of epochs above 0, not {every!r}.")
        self._batches = list(batches) if isinstance(batches, Iterator) else batches  # each epoch reads them
        self._layers, self._every, self._keywords = layers, every, keywords
        self.table = pd.DataFrame({"epoch": []})

    def add(self, model: nn.Module, epoch: float, checkpoint: str | os.PathLike[str] | None = None) -> None:
        """Probes the model as it is, or a copy with the weights of `checkpoint`. An epoch added again is replaced."""
        keywords: dict[str, Any] = self._keywords | {"about_input": True}
        if keywords.get("output_dir"):
            keywords["output_dir"] = Path(keywords["output_dir"], f"epoch-{epoch}")
        probed = model if checkpoint is None else _with_weights(model, Path(checkpoint))
        rows = probe(probed, self._batches, self._layers, **keywords).table.drop(columns="question")
        rows.insert(0, "epoch", epoch)
        others = self.table[self.table["epoch"] != epoch]
        self.table = pd.concat([others, rows] if len(others) else [rows])
        self.table = self.table.sort_values("epoch", kind="stable", ignore_index=True)

    def plot(self) -> Figure:
        if self.table.empty:
            raise InputError("No epoch has been probed. Call add, or train first. Of several ranks, ask the first.")
        return draw_epochs(self.table)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and trainer.global_step == 0:
            self.add(pl_module, 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and (trainer.current_epoch + 1) % self._every == 0:
            self.add(pl_module, trainer.current_epoch + 1)

    def state_dict(self) -> dict[str, Any]:
        return {"table": self.table.to_json(orient="table", double_precision=15)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.table = pd.read_json(io.StringIO(state_dict["table"]), orient="table")


def _with_weights(model: nn.Module, path: Path) -> nn.Module:
    model = copy.deepcopy(getattr(model, "_orig_mod", model))
    try:
        if path.suffix == ".safetensors":
            load_model(model, path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            weights = next((saved[key] for key in WEIGHTS_KEYS if isinstance(saved, Mapping) and key in saved), saved)
            model.load_state_dict(weights)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than tensors and plain values, and loading it could run code. If you trust it, load "
            "it into the model yourself, and call add without a checkpoint."
        ) from None
    except (OSError, EOFError, RuntimeError, TypeError, SafetensorError) as error:
        raise InputError(f"{path} must be a file with this model's state_dict: {error}") from None
    return model
