"""Which rows of several files belong together."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.data.cells import as_text
from mine.data.settings import FileData
from mine.data.sources import Column, Selection, Source, find, matches
from mine.errors import InputError, Notice

Rows = list[np.ndarray] | None  # for each source; None leaves them as they are


def pair_rows(selections: dict[str, Selection], settings: FileData) -> tuple[dict[str, Selection], list[Notice]]:
    sources = list({id(selection.source): selection.source for selection in selections.values()}.values())
    if settings.id is not None:
        names = [find([settings.id], source.names, "data.id", source.title, source.encoding)[0] for source in sources]
        keys = list(map(_column, sources, names))
        rows, notices = _by_id(keys, may_repeat=settings.id == settings.groups) if len(sources) > 1 else (None, [])
    else:
        _check_no_shared_id(selections["x"], selections["y"])
        rows, notices = _by_line(sources)
    if rows is not None:
        by_source = dict(zip(map(id, sources), rows, strict=True))
        selections = {role: selection.take(by_source[id(selection.source)]) for role, selection in selections.items()}
    return selections, notices


def _column(source: Source, name: str) -> Column:
    return Selection("id", source, (name,)).columns()[0]


def _ids(column: Column) -> pa.Array:
    values: Any = column.values
    if len(column.shape) > 1:
        if column.shape[1:] != (1,):
            raise InputError(f"data.id must be one value a row, but {column} has shape {column.shape}.")
        values = values[:][:, 0]
    return pc.replace_substring_regex(as_text(values), r"^(-?\d+)\.0+$", r"\1")  # 7.0 is 7


def _by_id(keys: list[Column], may_repeat: bool) -> tuple[Rows, list[Notice]]:
    """In the order of the first file, whose ids may repeat if they are also its groups."""
    ids = [_ids(key) for key in keys]
    for key, values in list(zip(keys, ids, strict=True))[may_repeat:]:
        first = pc.index_in(values, values, skip_nulls=True).fill_null(-1).to_numpy()
        if len(repeats := np.flatnonzero((first >= 0) & (first != np.arange(len(first))))):
            raise InputError(
                f"The id {values[repeats[0]].as_py()!r} occurs again in {key}, at {key.place(repeats[0])}. "
                f"Ids must be unique, though x's file may repeat them if you also set data.groups={key.name}."
            )
    found = [pc.index_in(ids[0], values, skip_nulls=True).fill_null(-1).to_numpy() for values in ids[1:]]
    matched = np.flatnonzero(np.min(found, axis=0) >= 0)
    rows = [matched, *(positions[matched] for positions in found)]
    if not len(matched):
        examples = "; ".join(
            f"{key.source.title}: {values[:3].to_pylist()}" for key, values in zip(keys, ids, strict=True)
        )
        raise InputError(f"The files have no id in common. Write their ids alike ({examples}).")
    left = [(key, len(values) - len(np.unique(kept))) for key, values, kept in zip(keys, ids, rows, strict=True)]
    lost = " and ".join(f"{count:,} rows of {key.source.title}" for key, count in left if count)
    return rows, [Notice("rows_dropped", f"{lost} have no match by id, and were dropped.")] if lost else []


def _by_line(sources: list[Source]) -> tuple[Rows, list[Notice]]:
    """An empty line in one file may stand for a missing value, and must not shift the rows after it."""
    if len(sources) < 2 or all(source.lines is None for source in sources):
        return None, []
    offsets = [
        np.arange(_column(source, source.names[0]).shape[0]) if source.lines is None else source.lines - source.lines[0]
        for source in sources
    ]
    if len({int(lines.max(initial=0)) for lines in offsets}) > 1:
        return None, []
    counts = np.bincount(np.concatenate(offsets))
    shared, lost = np.flatnonzero(counts == len(sources)), int(((counts > 0) & (counts < len(sources))).sum())
    if not lost:
        return None, []
    notice = Notice("rows_dropped", f"{lost:,} rows are empty in one file but not in the other, and were dropped.")
    return [np.searchsorted(lines, shared) for lines in offsets], [notice]


def _check_no_shared_id(x: Selection, y: Selection) -> None:
    """Two tables with the same ids in another order must not be paired by position, nor the id used on both sides."""
    if x.source is y.source or not all(side.source.named and not side.source.is_archive for side in (x, y)):
        return
    for name in x.source.names[:64]:
        for other in matches(name, y.source.names)[:1]:
            a, b = _ids(_column(x.source, name)), _ids(_column(y.source, other))
            is_key = len(pc.unique(a)) == len(a) and pc.is_in(a, b).to_numpy(zero_copy_only=False).mean() > 0.5
            if is_key and (not a.equals(b) or (name in x.names and other in y.names)):
                raise InputError(
                    f"{x.source.title} and {y.source.title} share the column {name!r}, which looks like an id. "
                    f"Join them on it with data.id={name}, or rename it in one of them to pair rows by position."
                )
