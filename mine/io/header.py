"""Where a sheet's or a text file's table starts, and whether it has names."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mine.errors import InputError
from mine.io.cells import MISSING_NUMBER, looks_like_image
from mine.io.dates import looks_like_date
from mine.io.names import plain
from mine.io.numerals import looks_numeric

HEAD_ROWS = 200  # examined for the layout
HEAD_COLUMNS = 64
COMMENT_MARKS = ("#", "%")
MAX_EXTRA_HEADER_ROWS = 3


class Row(NamedTuple):
    line: int  # from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(
    head: list[Row], header: bool | int | None, wanted: Sequence[str], title: str
) -> tuple[Row | None, int]:
    """The row of names, if any, and the line at which the data starts. `head` has no empty rows."""
    if not isinstance(header, bool) and header:
        row = next((row for row in head if row.line == header), None)
        if row is None:
            raise InputError(f"data.header={header}, but that line of {title} is empty or too far down. Count from 1.")
        return row, row.line + 1
    if header is None and (row := row_with_names(head, wanted)):
        return row, row.line + 1
    first, *body = _without_titles(_without_comments(head))
    if header or (header is None and _holds_names(first, body)):
        return first, first.line + 1
    return None, first.line


def row_with_names(head: list[Row], wanted: Sequence[str]) -> Row | None:
    """The row that has most of the names that the user asked for. Small whole numbers are positions, not names."""
    names = {plain(name) for name in wanted if not (name.isdecimal() and int(name) < len(head[-1].cells))}
    if not names:
        return None
    counts = [(len(names & set(map(plain, row.cells))), row.filled, -row.line) for row in head[:50]]
    best = head[counts.index(max(counts))]
    # A name that recurs down its column is a value, which the user has mistaken for a name.
    below = [row.cells for row in head if row.line > best.line and row.cells != best.cells]
    hits = [(column, cell) for column, cell in enumerate(best.cells) if plain(cell) in names]
    recurs = all(any(cells[column : column + 1] == [cell] for cells in below) for column, cell in hits)
    return None if recurs else best


def _without_comments(head: list[Row]) -> list[Row]:
    """A comment at the top stays if it has as many cells as the table, since it may hold the names."""
    comments = list(takewhile(lambda row: row.cells[0].startswith(COMMENT_MARKS), head))
    if not (rest := head[len(comments) :]):
        return head
    usual = sorted(rest, key=lambda row: row.filled)[len(rest) // 2]
    # With spaces between the cells, the mark is a cell of its own.
    widths = [row.filled - (row.cells[0] in COMMENT_MARKS and len(row.cells) > len(usual.cells)) for row in comments]
    return [
        row for row, width in zip(comments, widths, strict=True) if usual.filled <= width <= len(usual.cells)
    ] + rest


def _without_titles(head: list[Row]) -> list[Row]:
    """A title is narrower than the table, or a comment, or stands above an empty line and a row of words."""
    usual = median(row.filled for row in head[len(head) // 2 :])
    for start, (row, below) in enumerate(pairwise(head[:50])):
        if row.filled + 1 == len(row.cells) == below.filled and not row.cells[0] and not _is_wordy(below):
            return head[start:]  # names, but for an index that has none
        narrow = row.filled <= usual / 2 or (row.filled < below.filled - 1 and _is_wordy(below))
        above_names = _is_wordy(below) and below.filled >= usual and _holds_names(below, head[start + 2 :])
        set_apart = below.line > row.line + 1 or row.filled < below.filled or row.cells[0].startswith(COMMENT_MARKS)
        if not (narrow or (above_names and set_apart)):
            return head[start:]
    return head


def _is_wordy(row: Row) -> bool:
    return not is_number([cell.strip() for cell in row.cells[:HEAD_COLUMNS]]).any()


def is_number(cells: list[str]) -> np.ndarray:
    text = pa.array(cells, pa.large_string())
    return looks_numeric(text) | looks_like_date(text)


def _examined(block: list[list[str]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trimmed cells, which of them are not missing, and which are numbers or dates."""
    cells = np.array([[cell.strip() for cell in line] for line in block], object)
    present = np.array([bool(cell) and cell not in MISSING_NUMBER for cell in cells.flat]).reshape(cells.shape)
    return cells, present, is_number(list(cells.flat)).reshape(cells.shape)


def _holds_names(first: Row, body: list[Row]) -> bool:
    if not body or first.cells == ["", "0"]:  # the second is how pandas writes a series
        return True
    width = min(len(first.cells), HEAD_COLUMNS)
    grid, present, number = _examined([(row.cells + [""] * width)[:width] for row in [first, *body]])
    numeric = number[1:].sum(axis=0) > present[1:].sum(axis=0) / 2
    if (numeric & present[0] & ~number[0]).any():
        return True  # a word above numbers
    labels = [list(grid[:, column]) for column in np.flatnonzero(~numeric & present[0])]
    if any(cells[0] in cells[1:] or looks_like_image(cells[0]) for cells in labels):
        return False
    if any(len(set(cells)) <= len(cells) / 10 or looks_like_image(cells[1]) for cells in labels):
        return True  # a word that never recurs, above a label
    if not numeric.any():
        return not any(cell.startswith(("[", "(")) for cell in grid[0])
    return _names_are_numbers(grid[:, numeric & present[0]])


def _names_are_numbers(grid: np.ndarray) -> bool:
    """Names such as 0, 1, 2 or years or wavelengths rise along the row, and unlike the rows below them."""

    def rises(cells: np.ndarray) -> bool:
        try:
            return bool((np.diff([float(cell) for cell in cells]) > 0).all())
        except ValueError:
            return False

    width = grid.shape[1]
    if list(grid[0]) == [str(position) for position in range(width)]:  # as pandas writes them
        return width > 2 or not any(cell.removeprefix("-").isdecimal() for cell in grid[1:].flat)
    return width >= 8 and rises(grid[0]) and not any(map(rises, grid[1:]))


def count_extra_header_rows(columns: list[list[str]]) -> int:
    """The rows of units or questions under the names: words above all the numbers, and none recurs below."""
    if tagged := [row for row, cell in enumerate(columns[0][:MAX_EXTRA_HEADER_ROWS]) if cell.startswith('{"ImportId"')]:
        return tagged[0] + 1  # Qualtrics, whose answers may all be words
    cells, present, number = _examined(columns)
    numeric = number.sum(axis=1) > present.sum(axis=1) / 2
    for row in range(min(MAX_EXTRA_HEADER_ROWS, cells.shape[1])):
        recurs = (cells[:, MAX_EXTRA_HEADER_ROWS:] == cells[:, [row]]).any(axis=1) & present[:, row]
        if recurs.any() or number[:, row].any() or not present[numeric, row].any():
            return row
    return min(MAX_EXTRA_HEADER_ROWS, cells.shape[1])
