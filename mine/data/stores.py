"""Lazy views of large arrays: picking rows or columns, or changing type, copies nothing until rows are read."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from mine.data.variables import RowStore
from mine.io.limits import MAX_BYTES

CHUNK_VALUES = 2**21  # read at a time, when passing over all rows
SMALL_VALUES = 2**23  # up to which a store is kept in memory
NARROW = 16  # columns of a part, up to which the call that reads it costs more than its values


class View:
    """The given `rows` of `base` (None: all), passed through `change`, which acts on each row alone."""

    def __init__(
        self, base: Any, rows: np.ndarray | None = None, change: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> None:
        self.base, self.rows, self.change = base, rows, change
        sample = change(base[:1])
        self.shape = (base.shape[0] if rows is None else len(rows), *sample.shape[1:])
        self.dtype = sample.dtype

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.change(self.base[rows if self.rows is None else self.rows[rows]])


class SideBySide:
    """Stores of shape (N, Dᵢ, ...) as one of shape (N, ΣDᵢ, ...)."""

    def __init__(self, parts: Sequence[RowStore]) -> None:
        self.parts = parts
        self.shape = (parts[0].shape[0], sum(part.shape[1] for part in parts), *parts[0].shape[2:])

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return np.concatenate([part[rows] for part in self.parts], axis=1)


def side_by_side(parts: Sequence[RowStore], rows: int) -> RowStore:
    """Stores (N, Dᵢ) as one. Narrow neighbours are copied into one matrix, or each batch would visit them all."""
    runs = groupby((part for part in parts if part.shape[1]), lambda part: part.shape[1] <= NARROW)
    parts = [part for is_narrow, run in runs for part in (_gathered(list(run), rows) if is_narrow else run)]
    if not parts:
        return np.empty((rows, 0))
    return parts[0] if len(parts) == 1 else SideBySide(parts)


def _gathered(parts: list[RowStore], rows: int) -> list[RowStore]:
    ends, dtype = np.cumsum([part.shape[1] for part in parts]), np.result_type(*{part[:1].dtype for part in parts})
    if len(parts) == 1 or rows * ends[-1] * dtype.itemsize > MAX_BYTES:
        return parts
    matrix = np.empty((rows, ends[-1]), dtype)
    for part, end in zip(parts, ends, strict=True):
        matrix[:, end - part.shape[1] : end] = part[:]
    return [matrix]


def pick_columns(store: Any, columns: Sequence[int] | np.ndarray) -> Any:
    if len(columns) == store.shape[1] and np.array_equal(columns, np.arange(len(columns))):
        return store
    indices = np.asarray(columns, dtype=np.intp)
    return View(store, change=lambda block: np.take(block, indices, axis=1))


def as_floats(block: np.ndarray) -> np.ndarray:
    """Real floats that hold the values exactly. Complex values become two entries along axis 1."""
    if block.dtype.kind == "c":
        parts = np.stack([block.real, block.imag], axis=2)
        block = parts.reshape(len(block), 2 * block.shape[1], *block.shape[2:])
    return np.asarray(block, dtype=np.float32 if np.can_cast(block.dtype, np.float32) else np.float64)


def chunks(store: RowStore) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(1, CHUNK_VALUES // max(1, math.prod(store.shape[1:])))
    for start in range(0, store.shape[0], step):
        rows = slice(start, min(start + step, store.shape[0]))
        yield rows, store[rows]


def first_rows(store: RowStore, values: int) -> np.ndarray:
    """About so many values, but at least four rows."""
    return np.asarray(store[: max(4, values // max(1, math.prod(store.shape[1:])))])


def settle(store: RowStore) -> RowStore:
    """An array of its own if the store is small, since indexing that is quicker; else the store itself."""
    return np.array(store[:], order="C") if math.prod(store.shape) <= SMALL_VALUES else store
