"""The trained critic, which scores new pairs, and its file: safetensors, with a JSON header."""

import json
import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from mine.backbones.conform import conform
from mine.data.variables import Variable
from mine.errors import InputError
from mine.estimators.critic.architecture import build
from mine.estimators.critic.combination import Combines
from mine.estimators.critic.encoders import Modules
from mine.estimators.critic.inputs import all_inputs
from mine.estimators.critic.packing import pack, unpack
from mine.estimators.critic.preprocessing.maps import Map
from mine.estimators.limits import row_values, rows_at_once
from mine.files import write_atomically
from mine.nn.critics import Critic
from mine.statistics.blocks import MIN_NEGATIVES
from mine.storage.critic import FILE_NAME, FORMAT, Architecture, Header, Part
from mine.tracking.download import RUNS_SCHEME, downloaded


@dataclass(frozen=True, repr=False, eq=False)
class FittedPart:
    """The critics that one device trained, on the CPU."""

    network: Critic
    architecture: Architecture
    maps: Sequence[Sequence[Map]]  # for the network's x and y, one a fold
    combinations: Sequence[Combines]
    modules: Modules

    @classmethod
    def of(cls, network: Critic, *others: Any) -> Self:
        return cls(deepcopy(network).cpu(), *others)

    @torch.no_grad()
    def score(self, sides: tuple[Variable, Variable], rows: np.ndarray) -> Tensor:
        """(folds, rows)."""
        x, y = (all_inputs(maps, side, rows) for side, maps in zip(sides, self.maps, strict=True))
        scores = self.network.score_matched(*self.network.embed(x, y))
        by_fold = zip(self.combinations, scores, strict=True)
        return torch.stack([combine(row.diag(), *sides, rows).diagonal() for combine, row in by_fold])

    def store(self, prefix: str, tensors: dict[str, Tensor]) -> Part:
        tensors |= {prefix + name: tensor for name, tensor in self.network.state_dict().items()}
        maps, choices = pack(self.maps, tensors), pack(self.combinations, tensors)
        return Part(prefix=prefix, architecture=self.architecture, maps=maps, choices=choices)

    @classmethod
    def restore(cls, part: Part, tensors: dict[str, Tensor], modules: Modules) -> Self:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            network = build(part.architecture, modules).float().requires_grad_(False).eval()
        prefix = part.prefix
        network.load_state_dict({key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
        return cls(network, part.architecture, unpack(part.maps, tensors), unpack(part.choices, tensors), modules)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels between ranks in its stored form, because a user's encoder need not be fit to pickle."""
        tensors: dict[str, Tensor] = {}
        return self.restore, (self.store("network.", tensors), tensors, self.modules)


@dataclass(frozen=True, repr=False, eq=False)
class FittedCritic:
    """The folds' critics, each with its own preprocessing. Only `score`, `save` and `backbones` are public."""

    schemas: tuple[dict[str, Any], dict[str, Any]]  # of the user's x and y
    swapped: bool
    parts: Sequence[FittedPart]

    @property
    def backbones(self) -> dict[str, tuple[str, str]]:
        """The name and the revision of each side's pretrained model, if it has one."""
        found = {side: schema.get("backbone") for side, schema in zip("xy", self.schemas, strict=True)}
        return {side: (model["name"], model["revision"]) for side, model in found.items() if model}

    def score(self, x: Any, y: Any) -> np.ndarray:
        """The pointwise mutual information of each pair (xᵢ, yᵢ), in nats: the mean over the folds' critics.

        Rows that the estimate was made from score too well here. For those, use `Result.pointwise`.
        """
        sides = [conform(values, schema, name) for values, schema, name in zip((x, y), self.schemas, "xy", strict=True)]
        if len(sides[0]) != len(sides[1]):
            raise InputError(f"x has {len(sides[0]):,} rows and y has {len(sides[1]):,}. Pass one y for each x.")
        if self.swapped:
            sides.reverse()
        step = min(MIN_NEGATIVES, rows_at_once(max(map(row_values, sides))))
        chunks = np.array_split(np.arange(len(sides[0])), -(-len(sides[0]) // step))
        scores = [torch.cat([part.score((sides[0], sides[1]), rows) for part in self.parts]).mean(0) for rows in chunks]
        return torch.cat(scores).double().numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors: dict[str, Tensor] = {}
        parts = tuple(part.store(f"network{index}.", tensors) for index, part in enumerate(self.parts))
        header = Header(schemas=self.schemas, swapped=self.swapped, parts=parts).model_dump()
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        metadata = {"mine": json.dumps({"format_version": FORMAT.version, **header})}
        write_atomically(Path(path), safetensors.torch.save(copies, metadata))

    def joined(self, others: Sequence[Self]) -> Self:
        return replace(self, parts=[part for critic in (self, *others) for part in critic.parts])


def load_critic(
    path: str | os.PathLike[str],
    *,
    trust_encoder: bool = False,
    x_encoder: nn.Module | None = None,
    y_encoder: nn.Module | None = None,
) -> FittedCritic:
    """The critic in this file, in this run's output folder, or of the MLflow run `runs:/RUN_ID`.

    A critic with a `_target_` encoder names code to run, so it loads only with `trust_encoder=True`. Of a module
    that you passed, the file holds the weights but not the code: pass one like it again.
    """
    if str(path).startswith(RUNS_SCHEME):
        with downloaded(str(path), FILE_NAME) as copy:
            return load_critic(copy, trust_encoder=trust_encoder, x_encoder=x_encoder, y_encoder=y_encoder)
    file = Path(path).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    header, tensors = _read(file)
    passed = [("x", x_encoder), ("y", y_encoder)][:: -1 if header.swapped else 1]
    for part in header.parts:
        for encoder, (side, module) in zip((part.architecture.x, part.architecture.y), passed, strict=True):
            if encoder.is_instance != (module is not None):
                fix = (
                    f"Pass {side}_encoder={encoder.target}(...)."
                    if encoder.is_instance
                    else f"Leave out {side}_encoder."
                )
                raise InputError(
                    f"{file} was trained with{'out' * (not encoder.is_instance)} a module of yours for {side}. {fix}"
                )
            if encoder.target and not (encoder.is_instance or trust_encoder):
                raise InputError(
                    f"{file} asks to run {encoder.target} as its encoder. If you trust it, pass trust_encoder=True."
                )
    parts = [FittedPart.restore(part, tensors, (passed[0][1], passed[1][1])) for part in header.parts]
    return FittedCritic(header.schemas, header.swapped, parts)


def _read(file: Path) -> tuple[Header, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            header = json.loads((opened.metadata() or {})["mine"])
            # Copies are aligned as any tensor is, on which the last digit of a product depends.
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118 (it is no dict)
        version = header.pop("format_version")
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a saved critic ({error}). Pass a run's folder or its {FILE_NAME}.") from None
    return Header.model_validate(FORMAT.migrate(header, version, file)), tensors
