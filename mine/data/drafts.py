"""One side's columns as a variable that may still have gaps, and where those gaps are."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mine.data.cells import is_numeric
from mine.data.images import holds_image_paths, read_images
from mine.data.shapes import as_images, as_sequences, kind_of, unpack
from mine.data.sources import Column
from mine.data.stores import View, chunks, settle
from mine.data.tables import draft_table, scalar_names
from mine.data.variables import Images, RowStore, Sequences, Table, Variable
from mine.errors import InputError


@dataclass(frozen=True)
class Reading:
    """How to read one side. The fields mean what the config's keys do."""

    side: str
    kind: str
    channels: str = "auto"
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    missing_values: Sequence[str] | None = None
    image_size: int | tuple[int, ...] | None = None  # a side, or (C, H, W)
    progress: bool = False


def draft(columns: Sequence[Column], reading: Reading) -> Variable:
    if paths := [column for column in columns if holds_image_paths(column) and column.name not in reading.categorical]:
        if len(columns) > 1 or reading.kind not in ("auto", "images"):
            raise InputError(f"{paths[0]} names image files, which must be all of x or of y. Select it alone.")
        return read_images(paths[0], reading.image_size, reading.progress)
    columns, ragged = zip(*map(unpack, columns), strict=True)
    kind, channels = reading.kind, next((axis for axis in ragged if axis), None)
    if channels and kind not in ("auto", "sequences"):
        raise InputError(f"The rows of {reading.side} differ in length, so they can only be read as sequences.")
    if kind == "auto":
        kind = "sequences" if channels else kind_of(columns[0].shape) if len(columns) == 1 else "table"
    if kind == "table":
        return draft_table(columns, reading.categorical, reading.numeric, reading.missing_values)
    shape_as = as_images if kind == "images" else as_sequences
    if len(columns) > 1 and any(len(column.shape) > 1 for column in columns):
        return shape_as(_as_channels(columns, reading.side), "first", reading.side)
    return shape_as(_one_array(columns, reading), channels or reading.channels, reading.side)


def _one_array(columns: Sequence[Column], reading: Reading) -> RowStore:
    if len(columns[0].shape) > 1 and is_numeric(columns[0].values):
        return columns[0].values
    names = {name for column in columns for name in scalar_names(column)}
    return draft_table(columns, (), names, reading.missing_values).numeric


def _as_channels(columns: Sequence[Column], side: str) -> np.ndarray:
    if len({column.shape for column in columns}) > 1 or not all(is_numeric(column.values) for column in columns):
        shapes = ", ".join(f"{column.name} {column.shape}" for column in columns[:6])
        raise InputError(f"{side} mixes {shapes}. To be channels of one image or sequence, all need one shape.")
    return np.stack([column.values[:] for column in columns], axis=1)


def store_of(variable: Variable) -> RowStore:
    if isinstance(variable, Table):
        return variable.numeric
    return variable.pixels if isinstance(variable, Images) else variable.steps


def take(variable: Variable, rows: np.ndarray) -> Variable:
    store = settle(View(store_of(variable), rows))
    if isinstance(variable, Table):
        return replace(variable, numeric=store, codes=variable.codes[rows])
    return replace(variable, pixels=store) if isinstance(variable, Images) else replace(variable, steps=store)


def find_gaps(variable: Variable, column: Column, side: str) -> tuple[np.ndarray, Counter[str]]:
    """Which rows have a missing value, and how many each column has. Infinity is refused.

    `column` is any of the variable's, and locates rows for messages.
    """
    gaps = np.zeros(len(variable), bool)
    counts: Counter[str] = Counter()
    names = variable.numeric_names if isinstance(variable, Table) else (column.name,)
    for rows, block in chunks(store_of(variable)):
        if np.isfinite(block).all():
            continue
        if np.isinf(block).any():
            row, position = np.argwhere(np.isinf(block))[0][:2]
            name = names[position if isinstance(variable, Table) else 0]
            raise InputError(
                f"{side} has an infinite value in {name!r} at {column.place(rows.start + row)}. "
                "All values must be finite: correct it, or leave it empty (NaN) to drop the row."
            )
        holes = _holes(variable, np.isnan(block))
        gaps[rows] = holes.any(axis=1)
        counts.update(dict(zip(names, holes.sum(axis=0).tolist(), strict=True)))
    if isinstance(variable, Table):
        gaps |= (variable.codes < 0).any(axis=1)
        counts.update(dict(zip(variable.categorical_names, (variable.codes < 0).sum(axis=0).tolist(), strict=True)))
    return gaps, +counts


def _holes(variable: Variable, nan: np.ndarray) -> np.ndarray:
    """(rows, columns) for a table, and else (rows, 1)."""
    if isinstance(variable, Table):
        return nan
    if isinstance(variable, Sequences):
        ended = np.logical_and.accumulate(np.asarray(nan.all(axis=1))[:, ::-1], axis=1)[:, ::-1]
        nan = (nan & ~ended[:, None]) | ended[:, None, :1]  # NaN before the end, or no steps at all
    return np.asarray(nan.any(axis=tuple(range(1, nan.ndim))))[:, None]
