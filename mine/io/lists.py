"""Columns whose cells are arrays, or lists written as text."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mine.errors import InputError
from mine.io.cells import as_text, is_numeric
from mine.io.frames import Column
from mine.io.limits import check_length, check_size
from mine.io.numerals import fits
from mine.io.objects import as_array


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
