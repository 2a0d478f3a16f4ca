"""Which kind of variable an array's shape means, and where its channels are."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mine.data.cells import as_text, is_numeric
from mine.data.limits import check_length, check_size
from mine.data.numerals import fits
from mine.data.objects import as_array
from mine.data.sources import Column
from mine.data.stores import View, as_floats, settle
from mine.data.variables import Images, Sequences
from mine.errors import InputError

MIN_IMAGE_SIDE = 4
MAX_COLOUR_CHANNELS = 4
PADDING_VALUES = 2**22  # that are read to see which axis is padded


def kind_of(shape: tuple[int, ...]) -> str:
    """(N, D) is a table, (N, S, S) grey images, any other (N, A, B) sequences, and (N, A, B, C) images."""
    if len(shape) <= 2 or (len(shape) == 4 and sum(size > 1 for size in shape[1:]) <= 1):
        return "table"  # the second is a pooled feature map, (N, C, 1, 1)
    return "sequences" if len(shape) == 3 and (shape[1] != shape[2] or shape[1] < MIN_IMAGE_SIDE) else "images"


def as_images(store: Any, channels: str, side: str) -> Images:
    shape = store.shape
    if len(shape) == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        size = math.isqrt(shape[1])
        return as_images(View(store, change=lambda block: block.reshape(-1, size, size)), channels, side)
    if len(shape) == 3:
        return as_images(View(store, change=lambda block: block[:, None]), "first", side)
    if len(shape) != 4:
        raise InputError(
            f"{side} has shape {shape}, but images are (N, H, W), (N, C, H, W) or (N, H, W, C). "
            f"Reshape it, or flatten each row with data.{side}_kind=table."
        )
    last = shape[3] <= MAX_COLOUR_CHANNELS < shape[1] or shape[1] == shape[2] != shape[3]
    last = last if channels == "auto" else channels == "last"
    return Images(_channels_first(store, last), last)


def as_sequences(store: Any, channels: str, side: str) -> Sequences:
    shape = store.shape
    if len(shape) == 2:
        return as_sequences(View(store, change=lambda block: block[:, None]), "first", side)
    if len(shape) != 3:
        raise InputError(f"{side} has shape {shape}, but sequences are (N, L), (N, C, L) or (N, L, C). Reshape it.")
    last = _has_channels_last(store) if channels == "auto" else channels == "last"
    check_length(shape[1 if last else 2], side)
    return Sequences(_channels_first(store, last), last)


def _has_channels_last(store: Any) -> bool:
    """The steps are the axis that NaN pads to several lengths, and else the longer one."""
    rows = store[: max(3, PADDING_VALUES // max(1, math.prod(store.shape[1:])))]
    if rows.dtype.kind == "f":
        for axis in (1, 2):
            is_empty = np.isnan(rows).all(3 - axis)
            if (np.diff(is_empty.astype(int)) >= 0).all() and len(np.unique(is_empty.sum(1))) > 2:
                return axis == 1
    return store.shape[2] < store.shape[1]


def _channels_first(store: Any, last: bool) -> Any:
    return settle(View(store, change=lambda block: as_floats(np.moveaxis(block, -1, 1) if last else block)))


def unpack(column: Column) -> tuple[Column, str | None]:
    """A column whose cells are arrays, as one array padded with NaN.

    If the cells differ in length they are sequences, and the second value says where the channels are.
    """
    cells = _array_cells(column)
    if cells is None:
        return column, None
    shapes = {cell.shape for cell in cells if cell is not None}
    varying = [len(set(sizes)) > 1 for sizes in zip(*shapes, strict=False)]
    if len({len(shape) for shape in shapes}) > 1 or sum(varying) > 1 or (any(varying) and len(varying) > 2):
        raise InputError(
            f"The rows of {column} have shapes such as {min(shapes)} and {max(shapes)}. Only a sequence's length "
            "may differ between rows. Resize images first, or give their files' paths."
        )
    shape = (len(cells), *max(shapes))
    dtype = np.result_type(np.float32, *{cell.dtype for cell in cells if cell is not None})
    if any(varying):
        check_length(shape[1 + varying.index(True)], str(column))
    check_size(math.prod(shape) * dtype.itemsize, f"{column}, padded to its longest row,")
    padded = np.full(shape, np.nan, dtype)
    for row, cell in zip(padded, cells, strict=True):
        if cell is not None:
            row[tuple(map(slice, cell.shape))] = cell
    channels = None if not any(varying) else "last" if varying == [True, False] else "first"
    return replace(column, values=padded), channels


def _array_cells(column: Column) -> list[np.ndarray | None] | None:
    values = column.values
    if len(column.shape) > 1 or is_numeric(values):
        return None
    cells = values.drop_null()[:1].to_pylist() if isinstance(values, pa.Array) else values
    first = next((cell for cell in cells if cell is not None and not isinstance(cell, float)), None)
    if isinstance(first, str) and first.lstrip().startswith("["):  # a list, as pandas writes it to a CSV
        text = as_text(values)
        if fits(text, r"^\[[-+\d.eE,\s\[\]]*\]$").sum() < len(text) - text.null_count:
            return None
        values = text.to_pylist()
    elif not isinstance(first, list | tuple) and not np.ndim(first):  # type: ignore[arg-type]
        return None
    return [_array_cell(cell, column, row) for row, cell in enumerate(values)]


def _array_cell(cell: Any, column: Column, row: int) -> np.ndarray | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    try:
        if isinstance(cell, str):
            cell = json.loads(cell) if "," in cell else [float(word) for word in cell.strip("[]").split()]
        array = as_array([cell] if np.isscalar(cell) else cell, str(column))
        array = array if is_numeric(array) else np.array(array.tolist(), dtype=float)
    except (ValueError, TypeError):
        raise InputError(f"In {column}, {column.place(row)} is not an array of numbers, as other rows are.") from None
    return array
