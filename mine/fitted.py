"""The trained critic, which scores new pairs, and its file: safetensors, with a JSON header."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mine.data.load import conform
from mine.errors import InputError
from mine.evaluation.calibration import Link
from mine.files import write_atomically
from mine.model.blueprint import Blueprint
from mine.nn.critics import Critic
from mine.preprocessing.maps import Map, transform
from mine.preprocessing.storage import pack, unpack

FORMAT_VERSION = 1
FILE_NAME = "critic.safetensors"
CHUNK_ROWS = 256


@dataclass(frozen=True, repr=False, eq=False)
class FittedCritic:
    """The folds' critics, each with its own preprocessing. Its fields are not public."""

    network: Critic
    blueprint: Blueprint
    schemas: Sequence[dict[str, Any]]  # of the user's x and y
    swapped: bool
    maps: Sequence[Sequence[Map]]  # for the network's x and y, one a fold
    links: Sequence[Link]  # onto the scale of pointwise mutual information

    def score(self, x: Any, y: Any) -> np.ndarray:
        """The pointwise mutual information of each pair (xᵢ, yᵢ), in nats: the mean over the folds' critics.

        Rows that the estimate was made from score too well here. For those, use `Result.pointwise`.
        """
        sides = [conform(values, schema, name) for values, schema, name in zip((x, y), self.schemas, "xy", strict=True)]
        if len(sides[0]) != len(sides[1]):
            raise InputError(f"x has {len(sides[0]):,} rows and y has {len(sides[1]):,}. Pass one y for each x.")
        if self.swapped:
            sides.reverse()
        scores = []
        for rows in np.array_split(np.arange(len(sides[0])), -(-len(sides[0]) // CHUNK_ROWS)):
            inputs = [
                torch.stack(list(transform(maps, side, rows))) for side, maps in zip(sides, self.maps, strict=True)
            ]
            scores.append(self._score(*inputs))
        return torch.cat(scores).double().numpy()

    @torch.no_grad()
    def _score(self, x: Tensor, y: Tensor) -> Tensor:
        by_fold = self.network.score_matched(*self.network.embed(x, y))
        return torch.stack([link(scores) for link, scores in zip(self.links, by_fold, strict=True)]).mean(0)

    def save(self, path: str | os.PathLike[str]) -> None:
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        header = {
            "format_version": FORMAT_VERSION,
            "blueprint": self.blueprint.model_dump(mode="json"),
            "schemas": self.schemas,
            "swapped": self.swapped,
            "maps": pack(self.maps, tensors),
            "links": pack([(link.low, link.high, link.values) for link in self.links], tensors),
        }
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        write_atomically(Path(path), safetensors.torch.save(copies, {"mine": json.dumps(header)}))


def load_critic(path: str | os.PathLike[str], *, trust_encoder: bool = False) -> FittedCritic:
    """The critic in this file, or in this run's output folder.

    A critic with a `_target_` encoder names code to run, so it loads only with `trust_encoder=True`.
    """
    file = Path(path).expanduser()
    file = file / FILE_NAME if file.is_dir() else file
    header, tensors = _read(file)
    blueprint = Blueprint.model_validate(header["blueprint"])
    if (target := blueprint.x.choice.target or blueprint.y.choice.target) and not trust_encoder:
        raise InputError(f"{file} asks to run {target} as its encoder. If you trust it, pass trust_encoder=True.")
    with torch.random.fork_rng(devices=[]):
        network = blueprint.build().float().requires_grad_(False).eval()
    prefix = "network."
    network.load_state_dict({name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)})
    links = [Link(*link) for link in unpack(header["links"], tensors)]
    return FittedCritic(
        network, blueprint, header["schemas"], header["swapped"], unpack(header["maps"], tensors), links
    )


def _read(file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            header = json.loads((opened.metadata() or {})["mine"])
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a saved critic ({error}). Pass a run's folder or its {FILE_NAME}.") from None
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file} is in format {header['format_version']}, from a later release. Upgrade mine-mi.")
    return header, tensors
