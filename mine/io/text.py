"""CSV, TSV and their relatives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from mine.errors import InputError
from mine.io.decode import read_lines
from mine.io.delimiter import guess_delimiter, rows_of
from mine.io.frames import Hints, Source
from mine.io.grid import Grid, check_width, collect, comment_rows, grid_source, is_filled
from mine.io.header import COMMENT_MARKS, HEAD_ROWS, Row, find_header
from mine.io.names import plain

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def read_text(path: Path, hints: Hints) -> Source:
    lines, encoding = read_lines(path, hints.encoding)
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0]):  # Excel's hint
        lines[0] = ""
    delimiter = _named_delimiter(hints.delimiter) or (
        declared[1] if declared else guess_delimiter(lines, hints.names, path)
    )
    filled = (Row(*row) for row in rows_of(lines, delimiter, path) if any(map(str.strip, row[1])))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. Check that it was saved in full.")
    check_width(max(len(row.cells) for row in head), path)
    header, start = find_header(head, hints.header, hints.names, str(path))
    body = [row for row in head if row.line >= start]
    header = header and _aligned(header, body, hints.names)
    width = len(header.cells) if header else max(len(row.cells) for row in body)
    grid = collect(dropwhile(lambda row: row[0] < start, rows_of(lines, delimiter, path)), path)
    _check_widths(grid, width, header is not None, path)
    # Commas between the cells speak against a decimal comma.
    decimal = hints.decimal or (None if delimiter == "," else "unknown")
    return replace(grid_source(grid, header, path, decimal), encoding=encoding)


def _named_delimiter(name: str | None) -> str | None:
    if name is not None and len(_DELIMITER_NAMES.get(name, name).encode()) != 1:
        raise InputError(f"data.delimiter={name!r} must be one character, or tab, comma, semicolon or space.")
    return name and _DELIMITER_NAMES.get(name, name)


def _aligned(header: Row, body: list[Row], wanted: Sequence[str]) -> Row:
    """NumPy writes # before the names, MATLAB %, and R writes no name above its row names."""
    first, *rest = header.cells
    if first in COMMENT_MARKS and body and len(rest) == len(body[0].cells):
        cells = rest
    else:
        cells = [first if plain(first) in map(plain, wanted) else first.removeprefix("# "), *rest]
    one_more = body and all(len(row.cells) == len(cells) + 1 for row in body) and any(row.cells[-1] for row in body)
    if one_more and len({row.cells[0] for row in body}) == len(body):
        cells = ["", *cells]
    return Row(header.line, cells)


def _check_widths(grid: Grid, width: int, named: bool, path: Path) -> None:
    beyond = [is_filled(cells) for cells in grid.columns[width:]] if named else []
    if beyond and (excess := np.flatnonzero(np.any(beyond, axis=0) & ~comment_rows(grid))).size:
        raise InputError(
            f"Line {grid.lines[excess[0]]} of {path} has {grid.widths[excess[0]]} cells, but there are {width} names. "
            "A value may hold the delimiter, such as a decimal comma: put it in quotes, or check data.delimiter and "
            "data.header."
        )
    # After a final line end, the last row has no cells.
    if len(grid.lines) > 1 and 0 < grid.widths[-1] < grid.widths[-2] == width and not comment_rows(grid)[-1]:
        raise InputError(
            f"{path} looks truncated: it ends in the middle of line {grid.lines[-1]}. Copy or save it again."
        )
