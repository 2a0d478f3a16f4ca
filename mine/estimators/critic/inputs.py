"""One side's inputs for every fold: on the device where they fit, else computed when they are asked for."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Table, Variable
from mine.estimators.critic.backbone import added_columns, fine_tuned_values
from mine.estimators.critic.preprocessing.maps import Map, RawMap, SharedMap, moved, transform
from mine.estimators.limits import row_values, rows_at_once

HOST_BYTES = 400 * 2**20
DEVICE_SHARE = 0.3  # of a GPU's free memory, for each side
BATCH_VALUES = 2**20  # of images and sequences, so that a step's memory stops growing with a row's size
BATCH_ROWS = (8, 80)  # of those: the least, and the most against a label, whose classes supply the negatives


class Inputs:
    """Raw rows are sent to the device, and mapped there. What a backbone adds to a row follows its `shape`."""

    def __init__(self, variable: Variable, maps: Sequence[Map], device: torch.device) -> None:
        self.variable, self.maps, self.device = variable, maps, device
        (example,) = transform(maps[:1], variable, np.arange(1))
        self.shape = tuple(example.shape[1:])
        self.row_values = max(row_values(variable), example.numel())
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
            return torch.stack(
                [next(transform([fitted], self.variable, part, self.device)) for fitted, part in by_fold]
            )
        offsets = np.arange(len(self._on_device))[:, None] * len(self.variable)
        indices = torch.from_numpy((rows + offsets).ravel()).to(self.device, non_blocking=True)
        return self._resident.index_select(0, indices).unflatten(0, rows.shape)

    def _compute_all(self, dtype: torch.dtype) -> Tensor:
        count, chunk = len(self.variable), rows_at_once(self.row_values, self.device.type)
        resident = torch.empty(len(self._on_device), count, *self.shape, dtype=dtype, device=self.device)
        for start in range(0, count, chunk):
            rows = np.arange(start, min(start + chunk, count))
            for by_fold, mapped in zip(
                resident, transform(self._on_device, self.variable, rows, self.device), strict=True
            ):
                by_fold[start : start + len(rows)] = mapped
        return resident.flatten(0, 1)


def all_inputs(maps: Sequence[Map], variable: Variable, rows: np.ndarray) -> Tensor:
    """(copies, rows, ...) on the CPU: what `Inputs.take` gives if every fold takes these rows."""
    mapped, added = torch.stack(list(transform(maps, variable, rows))), added_columns(variable)
    if added is None:
        return mapped
    return torch.cat([mapped, torch.from_numpy(np.array(added.numeric[rows])).expand(len(mapped), -1, -1)], -1)


def affordable_batch(wanted: int, sides: Sequence[Inputs], is_against_label: bool) -> int:
    """Fewer rows for images and sequences, whose encoders are costly."""
    values = sum(side.row_values for side in sides if not isinstance(side.variable, Table))
    values += sum(fine_tuned_values(side.variable) for side in sides)
    if not values:
        return wanted
    return min(wanted, max(BATCH_ROWS[0], BATCH_VALUES // values), BATCH_ROWS[1] if is_against_label else wanted)


def _room(device: torch.device) -> float:
    return DEVICE_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else HOST_BYTES
