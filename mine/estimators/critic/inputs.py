"""One side's inputs for every fold: on the device where they fit, else computed when they are asked for."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from mine.config.settings import TrainingSettings
from mine.data.variables import Table, Variable, store_of
from mine.estimators.critic.backbone import added_columns, fine_tuned_values
from mine.estimators.critic.preprocessing.maps import Map, RawMap, SharedMap, moved, transform

HOST_BYTES = 400 * 2**20
MIN_BATCH_ROWS = 8
DEVICE_SHARE = 0.3  # of a GPU's free memory, for each side
CHUNK_VALUES = {"cpu": 2**18, "cuda": 2**24}  # mapped at a time: a CPU's cache holds few, and a GPU idles on few


class Inputs:
    """Raw rows are sent to the device, and mapped there. What a backbone adds to a row follows its `shape`."""

    def __init__(self, variable: Variable, maps: Sequence[Map], device: torch.device) -> None:
        self.variable, self.maps, self.device = variable, maps, device
        (example,) = transform(maps[:1], variable, np.arange(1))
        self.shape = tuple(example.shape[1:])
        self.row_values = max(1, math.prod(store_of(variable).shape[1:]), example.numel())
        is_shared = isinstance(maps[0], SharedMap)
        self._on_device = [moved(fitted, device) for fitted in (maps[:1] if is_shared else maps)]
        fits = len(self._on_device) * len(variable) * example.nbytes <= _room(device)
        self._resident = self._compute_all(example.dtype) if fits else None
        added = added_columns(variable)
        self._added = None if added is None else Inputs(added, [RawMap(())], device)  # held once for all folds
        self.row_values += self._added.row_values if self._added else 0

    @property
    def is_resident(self) -> bool:
        return self._resident is not None and (self._added is None or self._added.is_resident)

    def take(self, rows: np.ndarray) -> Tensor:
        """(folds, B) indices -> (folds, B, *shape)."""
        mapped = self._take_mapped(rows)
        return mapped if self._added is None else torch.cat([mapped, self._added.take(rows)], -1)

    def _take_mapped(self, rows: np.ndarray) -> Tensor:
        if self._resident is None:
            by_fold = zip(cycle(self._on_device), rows)
            return torch.stack([next(transform([fitted], self.variable, own, self.device)) for fitted, own in by_fold])
        offsets = np.arange(len(self._on_device))[:, None] * len(self.variable)
        indices = torch.from_numpy((rows + offsets).ravel()).to(self.device, non_blocking=True)
        return self._resident.index_select(0, indices).unflatten(0, rows.shape)

    def _compute_all(self, dtype: torch.dtype) -> Tensor:
        count, chunk = len(self.variable), rows_within(CHUNK_VALUES[self.device.type], self.row_values)
        resident = torch.empty(len(self._on_device), count, *self.shape, dtype=dtype, device=self.device)
        for start in range(0, count, chunk):
            rows = np.arange(start, min(start + chunk, count))
            for own, mapped in zip(resident, transform(self._on_device, self.variable, rows, self.device), strict=True):
                own[start : start + len(rows)] = mapped
        return resident.flatten(0, 1)


def all_inputs(maps: Sequence[Map], variable: Variable, rows: np.ndarray) -> Tensor:
    """(copies, rows, ...) on the CPU: what `Inputs.take` gives if every copy takes these rows."""
    mapped, added = torch.stack(list(transform(maps, variable, rows))), added_columns(variable)
    if added is None:
        return mapped
    return torch.cat([mapped, torch.from_numpy(np.array(added.numeric[rows])).expand(len(mapped), -1, -1)], -1)


def rows_within(values: int, row_values: int) -> int:
    """The rows to handle at once. Wide tables need some to repay each call's cost, but very long rows do not."""
    return max(1, values // row_values, min(32, 8 * values // row_values))


def with_smaller_batch(training: TrainingSettings, sides: Sequence[Inputs], is_against_label: bool) -> TrainingSettings:
    """For images and sequences, whose encoders are costly. A step's memory then stops growing with a row's size."""
    values = sum(side.row_values for side in sides if not isinstance(side.variable, Table))
    values += sum(fine_tuned_values(side.variable) for side in sides)
    sizes = [training.batch_size]
    if values and training.max_batch_values:
        sizes.append(max(MIN_BATCH_ROWS, training.max_batch_values // values))
    if values and training.max_label_batch_size and is_against_label:
        sizes.append(training.max_label_batch_size)
    return training.model_copy(update={"batch_size": min(sizes)})


def _room(device: torch.device) -> float:
    return DEVICE_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else HOST_BYTES
