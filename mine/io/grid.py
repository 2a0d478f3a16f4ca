"""Rows of text cells as a Source, without the empty rows, notes and totals that people leave around a table."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.errors import InputError, Notice
from mine.io.frames import Source
from mine.io.header import HEAD_COLUMNS, HEAD_ROWS, Row, count_extra_header_rows, is_number
from mine.io.limits import MAX_COLUMNS
from mine.io.numerals import fits

_SPACED_COMMENT = "^[#%]( |$)"
_TOTAL = re.compile(r"(grand |sub)?totals?|all|overall|sum|summe|gesamt|average|mean|median", re.IGNORECASE)


class Grid(NamedTuple):
    columns: list[pa.Array]  # short rows are padded
    lines: np.ndarray
    widths: np.ndarray  # the cells in each row, before padding


def collect(rows: Iterable[tuple[int, list[str]]], path: Path) -> Grid:
    """Python's strings take many times the memory of Arrow's, so the rows are converted as they come."""
    lines = array("q")

    def cells_of_rows() -> Iterator[list[str]]:
        for line, cells in rows:
            lines.append(line)
            yield cells

    remaining, kind = cells_of_rows(), pa.large_list(pa.large_string())
    batches = iter(lambda: list(islice(remaining, HEAD_ROWS)), [])
    table = pa.chunked_array((pa.array(batch, kind) for batch in batches), kind).combine_chunks()
    starts, widths = table.offsets.to_numpy()[:-1], np.diff(table.offsets)
    check_width(most := int(widths.max(initial=1)), path)
    columns = [table.values.take(pa.array(starts + i, mask=widths <= i)).fill_null("") for i in range(most)]
    return Grid(columns, np.array(lines), widths)


def check_width(width: int, path: Path) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, over the limit of {MAX_COLUMNS:,}. Is it on its side?")


def is_filled(cells: pa.Array) -> np.ndarray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy(zero_copy_only=False)


def grid_source(grid: Grid, header: Row | None, path: Path, decimal: str | None) -> Source:
    filled = [is_filled(cells) for cells in grid.columns]
    if not any(cells.any() for cells in filled):
        raise InputError(f"{path} has no rows of data. Check the file, and data.header.")
    keep = np.logical_or.reduce(filled) & ~_is_comment_or_header(grid, header, filled)
    notices = (_trim_header(grid, keep, path) if header else ()) + _trim_footer(grid, filled, keep, path)
    rows = None if keep.all() else np.flatnonzero(keep)

    names = [cell.strip() for cell in header.cells] if header else []
    names += [""] * (len(filled) - len(names))
    filled += [np.zeros_like(keep)] * (len(names) - len(filled))
    used = [position for position, name in enumerate(names) if name or (filled[position] & keep).any()]
    named = header is not None and [name for name in names if name] != [str(i) for i in range(len(used))]
    labels = [names[position] or f"Unnamed: {i}" if named else str(i) for i, position in enumerate(used)]
    counts = Counter(labels)

    def column(label: str, position: int) -> pa.Array:
        if counts[label] > 1:
            raise InputError(f"{path} has {counts[label]} columns called {label!r}. Rename them.")
        cells = grid.columns[position] if position < len(grid.columns) else pa.nulls(len(keep), pa.large_string())
        return cells if rows is None else cells.take(rows)

    contents = {label: partial(column, label, position) for label, position in zip(labels, used, strict=True)}
    return Source(str(path), tuple(contents), contents, named, grid.lines[keep], decimal, notices=notices)


def comment_rows(grid: Grid) -> np.ndarray:
    """Rows that start with a lone # or %, where the first column otherwise holds numbers."""
    marked = fits(grid.columns[0], _SPACED_COMMENT)
    if not marked.any():
        return marked
    others = grid.columns[0].filter(~marked & is_filled(grid.columns[0]))[:HEAD_ROWS].to_pylist()
    return marked & (is_number(others).sum() > len(others) / 2)


def _is_comment_or_header(grid: Grid, header: Row | None, filled: list[np.ndarray]) -> np.ndarray:
    """Headers recur where files were stacked."""
    unwanted = comment_rows(grid)
    if len(filled) > 1:
        marked, alone = fits(grid.columns[0], "^[#%]"), ~np.logical_or.reduce(filled[1:])
        is_spaced = fits(grid.columns[0], _SPACED_COMMENT)
        has_hashtags = (marked & ~is_spaced & ~alone).any()
        unwanted |= alone & (is_spaced if has_hashtags else marked)
    if header and not is_number(header.cells[:64]).all() and len(filled) > 1:
        pairs = zip(grid.columns[:8], header.cells, strict=False)
        same = [pc.equal(pc.utf8_ltrim(cells, "\ufeff"), name).to_numpy(zero_copy_only=False) for cells, name in pairs]
        unwanted |= np.logical_and.reduce(same)
    return unwanted


def _trim_header(grid: Grid, keep: np.ndarray, path: Path) -> tuple[Notice, ...]:
    """Clears `keep` for the rows of units or questions under the names."""
    head = np.flatnonzero(keep)[:HEAD_ROWS]
    extra = head[: count_extra_header_rows([cells.take(head).to_pylist() for cells in grid.columns[:HEAD_COLUMNS]])]
    keep[extra] = False
    lines = ", ".join(f"line {grid.lines[row]} ({grid.columns[0][row].as_py()[:40]!r})" for row in extra)
    return (Notice("rows_dropped", f"Left out of {path} as part of the header: {lines}."),) if lines else ()


def _trim_footer(grid: Grid, filled: list[np.ndarray], keep: np.ndarray, path: Path) -> tuple[Notice, ...]:
    """Clears `keep` for the totals and notes at the end."""
    trimmed = []
    for row in np.flatnonzero(keep)[:0:-1]:
        columns = [cells for cells, present in zip(grid.columns, filled, strict=True) if present[row]]
        words = [cells[row].as_py() for cells in columns]
        label = int(is_number(words).argmin())  # the first cell that is no number
        word = words[label]
        is_total = _TOTAL.fullmatch(word.strip(" :"))
        is_note = len(columns) == 1 < len(filled) and " " in word.strip() and not is_number([word])[0]
        if not (is_total or is_note) or pc.sum(pc.equal(columns[label], word)).as_py() > 1:
            break
        keep[row] = False
        trimmed.append(f"line {grid.lines[row]} ({word[:40]!r})")
    message = f"Left out of {path} as totals or notes: {', '.join(reversed(trimmed[-5:]))}."
    return (Notice("rows_dropped", message),) if trimmed else ()
