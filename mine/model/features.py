"""One side's inputs for every fold: on the device where they fit, else computed when they are asked for."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Variable, store_of
from mine.preprocessing.maps import Map, transform

HOST_BYTES = 400 * 2**20
DEVICE_SHARE = 0.3  # of a GPU's free memory, for each side
CHUNK_VALUES = 2**18


class Features:
    def __init__(self, variable: Variable, maps: Sequence[Map], device: torch.device) -> None:
        self.variable, self.maps, self.device = variable, maps, device
        example = transform(maps[0], variable, np.arange(1))
        self.shape = tuple(example.shape[1:])
        self.chunk_rows = max(32, CHUNK_VALUES // max(1, math.prod(store_of(variable).shape[1:]), example.numel()))
        distinct = maps[:1] if all(fitted is maps[0] for fitted in maps) else maps
        self._offsets = np.arange(len(distinct))[:, None] * len(variable)
        fits = len(distinct) * len(variable) * example.nbytes <= _room(device)
        self._resident = self._compute_all(distinct, example.dtype) if fits else None

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def take(self, rows: np.ndarray) -> Tensor:
        """(folds, B) indices -> (folds, B, *shape). Rows that are computed now are on the CPU, pinned for a GPU."""
        if self._resident is None:
            taken = torch.stack(
                [transform(fitted, self.variable, own) for fitted, own in zip(self.maps, rows, strict=True)]
            )
            return taken.pin_memory() if self.device.type == "cuda" else taken
        indices = torch.from_numpy((rows + self._offsets).ravel()).to(self.device, non_blocking=True)
        return self._resident.index_select(0, indices).unflatten(0, rows.shape)

    def _compute_all(self, maps: Sequence[Map], dtype: torch.dtype) -> Tensor:
        count = len(self.variable)
        resident = torch.empty(len(maps), count, *self.shape, dtype=dtype, device=self.device)
        for start in range(0, count, self.chunk_rows):
            rows = np.arange(start, min(start + self.chunk_rows, count))
            for own, fitted in zip(resident, maps, strict=True):
                own[start : start + len(rows)] = transform(fitted, self.variable, rows)
        return resident.flatten(0, 1)


def _room(device: torch.device) -> float:
    return DEVICE_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else HOST_BYTES
