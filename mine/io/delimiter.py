"""A text table's rows, and the character that separates their cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, dropwhile
from pathlib import Path
from typing import Any

from mine.errors import InputError
from mine.io.header import COMMENT_MARKS, HEAD_COLUMNS, HEAD_ROWS, is_number
from mine.io.names import plain

DELIMITERS = "\t;|,"  # on a tie the earlier wins, since a comma may be a decimal mark
NO_DELIMITER = "\x1f"  # for a file of one column
_LONGEST_CELL = 2**31 - 1  # the most that the csv module takes everywhere
_DATE_AND_NUMBER = re.compile(r"\d+[-/.]\d+[-/.]\d+ (.* )?(?![-+]\d{4}$)[-+]?[\d.]+")


def rows_of(lines: Sequence[str], delimiter: str, path: Path | None) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, and its cells.

    A loose quotation mark, as in "Big" Al, passes unless it may have swallowed cells or lines. Without a `path` to
    blame, it always does.
    """

    def reader(lines: Sequence[str], strict: bool) -> Any:
        trimmed = (line.strip(" ") + "\n" for line in lines)
        return csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=strict)

    csv.field_size_limit(_LONGEST_CELL)
    rows, line, widest = reader(lines, strict=False), 1, 0
    try:
        for cells in rows:
            if path and cells and (rows.line_num > line or len(cells) < widest or cells[-1].endswith("\n")):
                next(reader(lines[line - 1 : rows.line_num], strict=True))
            yield line, cells
            line, widest = rows.line_num + 1, max(widest, len(cells))
    except csv.Error as error:
        if path is not None:
            raise InputError(
                f"Cannot read {path} from line {line} ({error}). Look there for a stray or unclosed quotation mark."
            ) from None


def guess_delimiter(all_lines: list[str], wanted: Sequence[str], path: Path) -> str:
    """The one that gives rows of equal width, and most numbers. `wanted` has the names that the config mentions."""
    head = [line for line in all_lines[:HEAD_ROWS] if line.strip()]
    lines = list(dropwhile(lambda line: line.startswith(COMMENT_MARKS), head)) or head
    if _is_one_column_with_commas(lines):
        return NO_DELIMITER
    scores = {delimiter: _score(lines, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best]:  # 1,5 2,5 is two numbers, though 1, 5 is too
        spaced = best == "," and ", " not in lines[-1] and scores[best] < 1.9 < _score(lines, " ")
        return " " if spaced else best
    return " " if _score(lines, " ") and _spaces_separate(lines, wanted, path) else NO_DELIMITER


def _spaces_separate(lines: list[str], wanted: Sequence[str], path: Path) -> bool:
    """Whether spaces stand between columns, and not inside values such as 12 500, New York or 5 mg."""
    texts = [line.strip() for line in lines if not line.startswith(COMMENT_MARKS)] or [""]
    first, body = texts[0], texts[len(texts) // 2 :]
    names = set(map(plain, wanted))
    if plain(first) in names:
        return False
    if is_number(body).mean() > 0.5 and not _DATE_AND_NUMBER.fullmatch(body[-1]):
        return _are_several_numbers(texts, path)
    if _score(lines, " ") > 1.55:
        return True
    rows = [cells for _, cells in rows_of(texts, " ", None)]
    if len(rows[0]) < 2 or len({len(cells) for cells in rows[len(rows) // 2 :]}) > 1:
        return False
    columns = [column for column in zip(*rows[len(rows) // 2 :], strict=True) if len(set(column)) > 1]
    has_numbers = any(is_number(list(column)).all() for column in columns[:HEAD_COLUMNS])
    return (len(columns) > 1 and has_numbers) or not names.isdisjoint(map(plain, rows[0]))


def _are_several_numbers(texts: list[str], path: Path) -> bool:
    """For lines such as 178 240. Grouped digits are shown by a number without a space, or a group like 050."""
    numeric = is_number(texts)
    numbers = list(compress(texts[1:], numeric[1:]))
    if not all(" " in text and re.fullmatch(r"[-+]?\d[\d .,]*", text) for text in numbers):
        return False  # this also covers dates, and amounts with their signs
    if any(re.search(r" 0\d", text) for text in numbers) and not any(re.match(r"0\d", text) for text in numbers):
        return False
    if numbers and " " not in texts[max(0, int(numeric.argmax()) - 1)]:
        raise InputError(
            f"In {path}, {numbers[0]!r} could be several numbers or one with grouped digits. "
            "Say which: data.delimiter=space for several, or data.delimiter=tab for one."
        )
    return True


def _score(lines: list[str], delimiter: str) -> float:
    rows = [cells for _, cells in rows_of(lines, delimiter, None)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if widths.total() <= len(rows) / 2:
        return 0.0
    numbers = is_number([cell.strip() for cells in rows[-20:] for cell in cells[:HEAD_COLUMNS]])
    return max(widths.values()) / len(rows) + float(numbers.mean())


def _is_one_column_with_commas(lines: list[str]) -> bool:
    """1,5 may be two columns, but not under a single name, and not if it is 1,05."""
    if len(lines) < 2 or not all(re.fullmatch(r"\s*-?\d+(,\d+([eE][-+]?\d+)?)?\s*", line) for line in lines[1:]):
        return False
    return "," not in lines[0] or any(re.search(r",0\d", line) for line in lines)
