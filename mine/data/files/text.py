"""CSV, TSV and their relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from mine.data.files.decode import read_utf8
from mine.data.files.grid import Grid, check_width, collect, grid_source, guess_decimal, is_filled
from mine.data.files.header import HEAD_COLUMNS, HEAD_ROWS, Row, find_header, is_number
from mine.data.settings import FileData
from mine.data.sources import Source
from mine.errors import InputError

DELIMITERS = "\t;|,"  # on a tie the earlier wins, since a comma may be a decimal mark
NO_DELIMITER = "\x1f"  # for a file of one column
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def read_text(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    data, encoding = read_utf8(path, settings.encoding)
    declared = re.match(rb'"?sep=(.)"?[,;\t]*(?=\n)', data)  # Excel's hint
    data = data[declared.end() :] if declared else data
    delimiter = _named_delimiter(settings.delimiter) or (declared[1].decode() if declared else _guess_delimiter(data))
    filled = (Row(*row) for row in _rows(data, delimiter, path) if any(map(str.strip, row[1])))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. Check that it was saved in full.")
    check_width(max(len(row.cells) for row in head), path)
    header, start = find_header(head, settings.header, wanted, str(path))
    body = [row for row in head if row.line >= start]
    header = header and _aligned(header, body)
    width = len(header.cells) if header else max(len(row.cells) for row in body)
    grid = collect(dropwhile(lambda row: row[0] < start, _rows(data, delimiter, path)), width, path)
    _check_widths(grid, width, header is not None, data.endswith(b"\n"), path)
    # Semicolons are how countries with a decimal comma write CSV.
    decimal = settings.decimal or guess_decimal(body) or ("unknown" if delimiter == ";" else None)
    return replace(grid_source(grid, header, path, decimal), encoding=encoding)


def _named_delimiter(name: str | None) -> str | None:
    if name is not None and len(_DELIMITER_NAMES.get(name, name).encode()) != 1:
        raise InputError(f"data.delimiter={name!r} must be one character, or tab, comma, semicolon or space.")
    return name and _DELIMITER_NAMES.get(name, name)


def _rows(data: bytes, delimiter: str, path: Path | None) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and its cells. Without a `path` to blame, bad quoting is let pass."""
    lines = (line.decode().strip(" \n") + "\n" for line in io.BytesIO(data))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=path is not None)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if path is not None:
            raise InputError(
                f"Cannot read {path} from line {line} ({error}). Look there for a stray or unclosed quotation mark."
            ) from None


def _guess_delimiter(data: bytes) -> str:
    """The one that gives rows of equal width, and most numbers."""
    lines = [line for line in islice(io.BytesIO(data), HEAD_ROWS) if line.strip()]
    if _is_one_column_with_commas(lines):
        return NO_DELIMITER
    scores = {delimiter: _score(lines, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best]:
        return best
    return " " if _score(lines, " ") > 1.55 and not is_number([lines[-1].decode().strip()])[0] else NO_DELIMITER


def _score(lines: list[bytes], delimiter: str) -> float:
    rows = [cells for _, cells in _rows(b"".join(lines), delimiter, None)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if widths.total() <= len(rows) / 2:
        return 0.0
    numbers = is_number([cell.strip() for cells in rows[-20:] for cell in cells[:HEAD_COLUMNS]])
    return max(widths.values()) / len(rows) + float(numbers.mean())


def _is_one_column_with_commas(lines: list[bytes]) -> bool:
    """1,5 may be two columns, but not under a single name, and not if it is 1,05."""
    if len(lines) < 2 or not all(re.fullmatch(rb"\s*-?\d+(,\d+([eE][-+]?\d+)?)?\s*", line) for line in lines[1:]):
        return False
    return b"," not in lines[0] or any(re.search(rb",0\d", line) for line in lines)


def _aligned(header: Row, body: list[Row]) -> Row:
    """NumPy writes # before the names, and R writes no name above its row names."""
    first, *rest = header.cells
    cells = rest if first == "#" and body and len(rest) == len(body[0].cells) else [first.removeprefix("# "), *rest]
    one_more = body and all(len(row.cells) == len(cells) + 1 for row in body) and any(row.cells[-1] for row in body)
    if one_more and len({row.cells[0] for row in body}) == len(body):
        cells = ["", *cells]
    return Row(header.line, cells)


def _check_widths(grid: Grid, width: int, named: bool, ends_in_newline: bool, path: Path) -> None:
    if named and (excess := np.flatnonzero(np.any([is_filled(cells) for cells in grid.columns[width:]], axis=0))).size:
        raise InputError(
            f"Line {grid.lines[excess[0]]} of {path} has {grid.widths[excess[0]]} cells, but there are {width} names. "
            "A value may hold the delimiter, such as a decimal comma: put it in quotes, or check data.delimiter and "
            "data.header."
        )
    if not ends_in_newline and len(grid.lines) > 1 and 0 < grid.widths[-1] < grid.widths[-2] == width:
        raise InputError(
            f"{path} looks truncated: it ends in the middle of line {grid.lines[-1]}. Copy or save it again."
        )
