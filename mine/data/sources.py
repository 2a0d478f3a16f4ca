"""Data as the user holds it: named columns in a file or a Python object, not yet interpreted."""

import difflib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from mine.data.stores import View, pick_columns
from mine.data.variables import Images
from mine.errors import InputError, Notice


@dataclass(frozen=True)
class Source:
    """A table or a set of arrays. `contents` is a matrix, or gives each name's values on request."""

    title: str  # for messages: a file's path, or an argument's name
    names: tuple[str, ...]
    contents: Mapping[str, Callable[[], Any]] | Any
    named: bool = True  # otherwise the names are positions
    lines: np.ndarray | None = None  # each row's line in the file, from 1
    decimal: str | None = None  # "point" or "comma"; "unknown" if a point may also group thousands
    encoding: str | None = None  # of a text file
    folder: Path = Path()  # where relative paths of images start
    is_archive: bool = False  # its names are whole arrays, not the columns of one table
    has_order: bool = True  # otherwise its rows cannot be paired with another file's by position
    notices: tuple[Notice, ...] = ()
    read_many: Callable[[Sequence[str]], list[Any]] | None = None  # where that is quicker than one name at a time


@dataclass(frozen=True)
class Column:
    """One column (N,), or one array (N, ...). Text is an Arrow array; anything else indexes like NumPy."""

    name: str
    values: Any
    source: Source
    rows: np.ndarray | None = None  # each row's position in the source, if they differ
    parts: tuple[str, ...] | None = None  # the names of a matrix's columns

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.values, "shape", None) or (len(self.values),)

    def __str__(self) -> str:
        return f"column {self.name!r} of {self.source.title}" if self.parts is None else self.source.title

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        position = int(row if self.rows is None else self.rows[row])
        if self.source.lines is None:
            return f"row {position} (counting from 0)"
        return f"line {self.source.lines[position]} (data row {position + 1})"


# Decodes a column of paths, given a size and whether to show progress. Passed in, since only `files` reads files.
ImageReader = Callable[[Column, int | tuple[int, ...] | None, bool], Images]


@dataclass(frozen=True)
class Selection:
    """Some columns and rows of a source, in the role of x, y, given, groups, time or id."""

    role: str
    source: Source
    names: tuple[str, ...]
    rows: np.ndarray | None = None

    def label(self, name: str) -> str:
        """Columns without names are called x0, x1, y0 and so on."""
        return name if self.source.named else self.role + name

    def take(self, rows: np.ndarray) -> "Selection":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def columns(self) -> list[Column]:
        contents, read_many = self.source.contents, self.source.read_many
        if isinstance(contents, Mapping):
            arrays = read_many(self.names) if read_many else (contents[name]() for name in self.names)
            return [self._column(self.label(name), own) for name, own in zip(self.names, arrays, strict=True)]
        positions = {name: position for position, name in enumerate(self.source.names)}
        matrix = pick_columns(contents, [positions[name] for name in self.names])
        return [self._column(self.role, matrix, tuple(map(self.label, self.names)))]

    def _column(self, name: str, values: Any, parts: tuple[str, ...] | None = None) -> Column:
        if self.rows is not None:
            is_block = len(getattr(values, "shape", ())) > 1
            values = View(values, self.rows) if is_block else values.take(self.rows)
        return Column(name, values, self.source, self.rows, parts)


@dataclass(frozen=True)
class Inputs:
    """All that a question is asked of. The selections' rows correspond."""

    x: Selection
    y: Selection
    read_images: ImageReader
    given: Selection | None = None
    groups: Selection | None = None
    time: Selection | None = None
    notices: tuple[Notice, ...] = ()
    true_mi: float | None = None

    @property
    def selections(self) -> dict[str, Selection]:
        return {role: value for role, value in vars(self).items() if isinstance(value, Selection)}

    def take(self, rows: np.ndarray) -> "Inputs":
        taken: dict[str, Any] = {role: selection.take(rows) for role, selection in self.selections.items()}
        return replace(self, **taken)


def plain(name: str) -> str:
    """A name without the differences that people do not see or mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[str]:
    """The names that `wanted` means: itself; else the same but for case and spacing; else a pattern's matches."""
    if wanted in names:
        return [wanted]
    target = plain(wanted)
    alike = [name for name in names if plain(name) == target]
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could mean {listing(alike)}. Write the name exactly.")
    if not is_pattern(wanted, alike):
        return alike
    exact = [name for name in names if fnmatchcase(name, wanted)]
    return exact or [name for name in names if fnmatchcase(name.casefold(), wanted.casefold())]


def is_pattern(wanted: str, names: Sequence[str]) -> bool:
    return bool(set(wanted) & set("*?[")) and plain(wanted) not in map(plain, names)


def find(
    wanted: Sequence[str], names: Sequence[str], key: str, title: str, encoding: str | None = None
) -> tuple[str, ...]:
    """All that the config's `key` asks for, in the order asked."""
    found: dict[str, None] = {}
    known = set(names)
    for entry in wanted:
        if not (hits := [entry] if entry in known else matches(entry, names)):
            close = difflib.get_close_matches(entry, names[:2000], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            garbled = f" It was read as {encoding}; if names look wrong, set data.encoding." if encoding else ""
            raise InputError(
                f"{key}: {title} has no column or array {entry!r}.{hint} It has {listing(names)}.{garbled}"
            )
        found |= dict.fromkeys(hits)
    return tuple(found)


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
