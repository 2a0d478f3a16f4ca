"""Which rows of several files belong together."""

import numpy as np
import pyarrow.compute as pc

from mine.data.ids import check_no_shared_id, column_of, ids_of
from mine.data.settings import FileData
from mine.data.sources import Selection
from mine.errors import InputError, Notice
from mine.io.frames import Column

Rows = list[np.ndarray] | None  # for each source; None leaves them as they are


def pair_rows(
    selections: dict[str, Selection], keys: dict[str, str], settings: FileData
) -> tuple[dict[str, Selection], list[Notice]]:
    """`keys` has the id column of each source, by its title, if data.id is set."""
    sources = list({id(selection.source): selection.source for selection in selections.values()}.values())
    if len(sources) == 1:
        return selections, []
    if keys:
        columns = [column_of(source, keys[source.title]) for source in sources]
        rows, notices = _by_id(columns, may_repeat=settings.id == settings.groups)
    else:
        if unordered := [source.title for source in sources if not source.has_order]:
            raise InputError(
                f"The rows of the folder {unordered[0]} have no order by which to pair them with a file. "
                "Join them with data.id, or list the images' paths in a table."
            )
        variables = [name for names in (settings.x, settings.y, settings.given) for name in names or ()]
        for other in {id(chosen.source): chosen for chosen in reversed(selections.values())}.values():
            check_no_shared_id(selections["x"], other, variables)
        rows, notices = _by_line(list({id(chosen.source): chosen for chosen in selections.values()}.values()))
    if rows is not None:
        by_source = dict(zip(map(id, sources), rows, strict=True))
        selections = {role: selection.take(by_source[id(selection.source)]) for role, selection in selections.items()}
    return selections, notices


def _by_id(keys: list[Column], may_repeat: bool) -> tuple[Rows, list[Notice]]:
    """In the order of the first file, whose ids may repeat if they are also its groups."""
    ids = [ids_of(key) for key in keys]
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


def _by_line(selections: list[Selection]) -> tuple[Rows, list[Notice]]:
    """An empty line in one file may stand for a missing value, and must not shift the rows after it."""
    if all(chosen.source.lines is None for chosen in selections):
        return None, []
    offsets = [
        np.arange(column_of(chosen.source, chosen.names[0]).shape[0])
        if chosen.source.lines is None
        else chosen.source.lines - chosen.source.lines[0]
        for chosen in selections
    ]
    if len({int(lines.max(initial=0)) for lines in offsets}) > 1:
        return None, []
    counts = np.bincount(np.concatenate(offsets))
    shared, lost = np.flatnonzero(counts == len(offsets)), int(((counts > 0) & (counts < len(offsets))).sum())
    if not lost:
        return None, []
    notice = Notice("rows_dropped", f"{lost:,} rows are empty in one file but not in the other, and were dropped.")
    return [np.searchsorted(lines, shared) for lines in offsets], [notice]
