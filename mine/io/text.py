"""CSV, TSV and their relatives."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.data.settings import FileData
from mine.data.sources import Source
from mine.errors import InputError
from mine.io.decode import read_utf8
from mine.io.delimiter import guess_delimiter, rows_of
from mine.io.grid import Grid, check_width, collect, comment_rows, grid_source, guess_decimal, is_filled, to_grid
from mine.io.header import COMMENT_MARKS, HEAD_ROWS, Row, find_header

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def read_text(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    data, encoding = read_utf8(path, settings.encoding)
    declared = re.match(rb'"?sep=(.)"?[,;\t]*(?=\n)', data)  # Excel's hint
    data = data[declared.end() :] if declared else data
    delimiter = _named_delimiter(settings.delimiter) or (
        declared[1].decode() if declared else guess_delimiter(data, wanted, path)
    )
    filled = (Row(*row) for row in rows_of(data, delimiter, path) if any(map(str.strip, row[1])))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. Check that it was saved in full.")
    check_width(max(len(row.cells) for row in head), path)
    header, start = find_header(head, settings.header, wanted, str(path))
    body = [row for row in head if row.line >= start]
    header = header and _aligned(header, body)
    width = len(header.cells) if header else max(len(row.cells) for row in body)
    grid = read_grid(data, delimiter, start, path)
    _check_widths(grid, width, header is not None, data.endswith(b"\n"), path)
    # Only commas between the cells rule out a decimal comma.
    decimal = settings.decimal or guess_decimal(body) or (None if delimiter == "," else "unknown")
    return replace(grid_source(grid, header, path, decimal), encoding=encoding)


def read_grid(data: bytes, delimiter: str, start: int, path: Path) -> Grid:
    """The rows from line `start` on. Without quotes or spaces to mind they only need splitting, which is quicker."""
    offset = sum(map(len, islice(io.BytesIO(data), start - 1)))
    if offset == len(data) or any(data.find(mark, offset) >= 0 for mark in (b'"', b" ")):
        return collect(dropwhile(lambda row: row[0] < start, rows_of(data, delimiter, path)), path)
    ends = pa.py_buffer(np.array([offset, len(data) - data.endswith(b"\n")], np.int64))
    lines = pc.split_pattern(pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data)), "\n").values
    rows = pc.split_pattern(lines, delimiter)
    del lines
    return to_grid(rows.values, start + np.arange(len(rows)), np.diff(rows.offsets), path)


def _named_delimiter(name: str | None) -> str | None:
    if name is not None and len(_DELIMITER_NAMES.get(name, name).encode()) != 1:
        raise InputError(f"data.delimiter={name!r} must be one character, or tab, comma, semicolon or space.")
    return name and _DELIMITER_NAMES.get(name, name)


def _aligned(header: Row, body: list[Row]) -> Row:
    """NumPy writes # before the names, MATLAB %, and R writes no name above its row names."""
    first, *rest = header.cells
    cells = (
        rest
        if first in COMMENT_MARKS and body and len(rest) == len(body[0].cells)
        else [first.removeprefix("# "), *rest]
    )
    one_more = body and all(len(row.cells) == len(cells) + 1 for row in body) and any(row.cells[-1] for row in body)
    if one_more and len({row.cells[0] for row in body}) == len(body):
        cells = ["", *cells]
    return Row(header.line, cells)


def _check_widths(grid: Grid, width: int, named: bool, ends_in_newline: bool, path: Path) -> None:
    beyond = [is_filled(cells) for cells in grid.columns[width:]] if named else []
    if beyond and (excess := np.flatnonzero(np.any(beyond, axis=0) & ~comment_rows(grid))).size:
        raise InputError(
            f"Line {grid.lines[excess[0]]} of {path} has {grid.widths[excess[0]]} cells, but there are {width} names. "
            "A value may hold the delimiter, such as a decimal comma: put it in quotes, or check data.delimiter and "
            "data.header."
        )
    if (
        not ends_in_newline
        and len(grid.lines) > 1
        and 0 < grid.widths[-1] < grid.widths[-2] == width
        and not comment_rows(grid)[-1]
    ):
        raise InputError(
            f"{path} looks truncated: it ends in the middle of line {grid.lines[-1]}. Copy or save it again."
        )
