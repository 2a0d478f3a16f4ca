"""Excel workbooks."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from mine.errors import InputError
from mine.io.errors import check_archive
from mine.io.frames import Hints, Source
from mine.io.grid import collect, grid_source
from mine.io.header import HEAD_ROWS, Row, find_header, row_with_names
from mine.io.limits import MIN_ROWS
from mine.io.names import find, listing


def read_workbook(path: Path, hints: Hints) -> Source:
    import openpyxl  # slow to import

    check_archive(path)
    # openpyxl warns about styles and extensions that it skips, none of which hold data.
    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if hints.sheet is not None:
            sheets = {name: sheets[name] for name in find([hints.sheet], list(sheets), "data.sheet", str(path))}
        heads = {name: list(islice(_rows(sheet, str), HEAD_ROWS)) for name, sheet in sheets.items()}
        visible = {name for name, sheet in sheets.items() if sheet.sheet_state == "visible"}
        name = _choose(heads, visible, hints.names, path)
        header, start = find_header(heads[name], hints.header, hints.names, str(path))
        grid = collect((row for row in _rows(sheets[name], _unambiguous) if row.line >= start), path)
    return grid_source(grid, header, path, hints.decimal or "unknown")


def _rows(sheet: Any, spell: Callable[[Any], str]) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs record the wrong size
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = Row(line, ["" if value is None else spell(value) for value in values])
        if row.filled:
            yield row


def _unambiguous(value: Any) -> str:
    """A cell that holds the number 1.234 must not pass for thousands."""
    text = str(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text


def _choose(heads: dict[str, list[Row]], visible: set[str], wanted: Sequence[str], path: Path) -> str:
    """The only sheet that can be meant."""
    names = [name for name, head in heads.items() if head]
    if not names:
        raise InputError(f"{path} has no cells with values. If it holds only formulas, open and save it in Excel.")
    names = [name for name in names if len(heads[name]) >= MIN_ROWS] or names
    names = [name for name in names if row_with_names(heads[name], wanted)] or names
    names = [name for name in names if name in visible] or names
    if len(names) > 1:
        raise InputError(f"{path} has tables on several sheets: {listing(names)}. Choose one with data.sheet.")
    return names[0]
