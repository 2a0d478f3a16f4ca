"""The trained critic, which scores new pairs, and its file: safetensors, with a JSON header."""

import json
import math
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
from torch import Tensor

from mine.backbones.conform import conform
from mine.data.variables import Variable, store_of
from mine.errors import InputError
from mine.estimators.critic.architecture import build
from mine.estimators.critic.competition import Choice
from mine.estimators.critic.inputs import all_inputs, rows_within
from mine.estimators.critic.preprocessing.maps import Map
from mine.estimators.critic.scoring import EMBEDDED_VALUES
from mine.estimators.critic.storage import pack, unpack
from mine.files import write_atomically
from mine.nn.critics import Critic
from mine.storage.critic import FILE_NAME, FORMAT, Architecture, Header, Part
from mine.tracking.download import RUNS_SCHEME, downloaded

CHUNK_ROWS = 256


@dataclass(frozen=True, repr=False, eq=False)
class FittedPart:
    """The critics that one device trained, on the CPU."""

    network: Critic
    architecture: Architecture
    maps: Sequence[Sequence[Map]]  # for the network's x and y, one a copy
    choices: Sequence[Choice]

    @classmethod
    def of(cls, network: Critic, *others: Any) -> Self:
        return cls(deepcopy(network).cpu(), *others)

    @torch.no_grad()
    def score(self, sides: tuple[Variable, Variable], rows: np.ndarray) -> Tensor:
        """(copies, rows)."""
        x, y = (all_inputs(maps, side, rows) for side, maps in zip(sides, self.maps, strict=True))
        scores = self.network.score_matched(*self.network.embed(x, y))
        by_copy = zip(self.choices, scores, strict=True)
        return torch.stack([own.add_baseline(own.network(row).diag(), *sides, rows).diagonal() for own, row in by_copy])

    def store(self, prefix: str, tensors: dict[str, Tensor]) -> Part:
        tensors |= {prefix + name: tensor for name, tensor in self.network.state_dict().items()}
        maps, choices = pack(self.maps, tensors), pack(self.choices, tensors)
        return Part(prefix=prefix, architecture=self.architecture, maps=maps, choices=choices)

    @classmethod
    def restore(cls, part: Part, tensors: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            network = build(part.architecture).float().requires_grad_(False).eval()
        prefix = part.prefix
        network.load_state_dict({key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
        return cls(network, part.architecture, unpack(part.maps, tensors), unpack(part.choices, tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels between ranks in its stored form, because a user's encoder need not be fit to pickle."""
        tensors: dict[str, Tensor] = {}
        return self.restore, (self.store("network.", tensors), tensors)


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
        return {side: (own["name"], own["revision"]) for side, own in found.items() if own}

    def score(self, x: Any, y: Any) -> np.ndarray:
        """The pointwise mutual information of each pair (xᵢ, yᵢ), in nats: the mean over the folds' critics.

        Rows that the estimate was made from score too well here. For those, use `Result.pointwise`.
        """
        sides = [conform(values, schema, name) for values, schema, name in zip((x, y), self.schemas, "xy", strict=True)]
        if len(sides[0]) != len(sides[1]):
            raise InputError(f"x has {len(sides[0]):,} rows and y has {len(sides[1]):,}. Pass one y for each x.")
        if self.swapped:
            sides.reverse()
        row_values = max(1, *(math.prod(store_of(side).shape[1:]) for side in sides))
        step = min(CHUNK_ROWS, rows_within(EMBEDDED_VALUES, row_values))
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

    def normalised(self, log_partitions: Sequence[float]) -> Self:
        (part,) = self.parts
        by_copy = np.repeat(log_partitions, len(part.choices) // len(log_partitions)).tolist()
        shifted = [
            replace(own, network=replace(own.network, values=own.network.values - by))
            for own, by in zip(part.choices, by_copy, strict=True)
        ]
        return replace(self, parts=[replace(part, choices=shifted)])

    def joined(self, others: Sequence[Self]) -> Self:
        return replace(self, parts=[part for critic in (self, *others) for part in critic.parts])


def load_critic(path: str | os.PathLike[str], *, trust_encoder: bool = False) -> FittedCritic:
    """The critic in this file, in this run's output folder, or of the MLflow run `runs:/RUN_ID`.

    A critic with a `_target_` encoder names code to run, so it loads only with `trust_encoder=True`.
    """
    if str(path).startswith(RUNS_SCHEME):
        with downloaded(str(path), FILE_NAME) as copy:
            return load_critic(copy, trust_encoder=trust_encoder)
    file = Path(path).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    header, tensors = _read(file)
    for part in header.parts:
        if (target := part.architecture.x.target or part.architecture.y.target) and not trust_encoder:
            raise InputError(f"{file} asks to run {target} as its encoder. If you trust it, pass trust_encoder=True.")
    return FittedCritic(header.schemas, header.swapped, [FittedPart.restore(part, tensors) for part in header.parts])


def _read(file: Path) -> tuple[Header, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            header = json.loads((opened.metadata() or {})["mine"])
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)
        version = header.pop("format_version")
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a saved critic ({error}). Pass a run's folder or its {FILE_NAME}.") from None
    return Header.model_validate(FORMAT.migrate(header, version, file)), tensors
