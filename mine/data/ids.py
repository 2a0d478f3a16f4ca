"""Which columns of two files hold the same ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.data.sources import Selection
from mine.errors import InputError
from mine.io.cells import as_text
from mine.io.frames import Column, Source
from mine.io.names import find, matches, plain
from mine.io.numerals import fits

SEARCHED_COLUMNS = 16  # of each file, for an id under another name


def column_of(source: Source, name: str) -> Column:
    return Selection("id", source, (name,)).columns()[0]


def ids_of(column: Column) -> pa.Array:
    values: Any = column.values
    if len(column.shape) > 1:
        if column.shape[1:] != (1,):
            raise InputError(f"data.id must be one value a row, but {column} has shape {column.shape}.")
        values = values[:][:, 0]
    return pc.replace_substring_regex(as_text(values), r"^(-?\d+)\.0+$", r"\1")  # 7.0 is 7


def id_columns(name: str, sources: Sequence[Source]) -> list[str]:
    """Each source's column for data.id: the one of that name, or else the one that holds the same ids."""
    home = next((source for source in sources if matches(name, source.names)), sources[0])
    key = find([name], home.names, "data.id", home.title, home.encoding)[0]

    def column_in(source: Source) -> str:
        if not matches(name, source.names):
            ids = ids_of(column_of(home, key))
            alike = [other for other, values in _possible_ids(source) if _overlap(ids, values)]
            if len(alike) == 1:
                return alike[0]
        return find([name], source.names, "data.id", source.title, source.encoding)[0]

    return [column_in(source) for source in sources]


def _possible_ids(source: Source) -> Iterator[tuple[str, pa.Array]]:
    """The columns of words or whole numbers in which no value recurs."""
    if source.is_archive or not isinstance(source.contents, Mapping) or len(source.names) < 2:
        return
    for name in source.names[:SEARCHED_COLUMNS]:
        try:
            column = column_of(source, name)
        except InputError:  # a column that cannot be read matters only once it is selected
            continue
        if len(column.shape) > 1 or np.ndim(column.values[:1].tolist()) > 1:
            continue
        head = ids_of(replace(column, values=column.values[:200]))
        if (
            _is_unique(head)
            and not fits(head, r"^[-+]?\d*[.,]\d+([eE].*)?$").any()
            and _is_unique(ids := ids_of(column))
        ):
            yield name, ids


def _is_unique(ids: pa.Array) -> bool:
    return len(pc.unique(ids.drop_null())) == len(ids) - ids.null_count > len(ids) / 2


def _overlap(a: pa.Array, b: pa.Array) -> bool:
    return pc.is_in(a, b, skip_nulls=True).true_count > min(len(a), len(b)) / 2


def check_no_shared_id(x: Selection, y: Selection, variables: Sequence[str]) -> None:
    """Two tables with the same ids in another order must not be paired by position, nor the id used on both sides.

    `variables` has the names that the user gave a role. Those may be alike for good reason, as two rankings are.
    """
    if x.source is y.source:
        return
    if all(side.source.named and not side.source.is_archive for side in (x, y)):
        _check_same_names(x, y)
    for (name, a), (other, b) in product(_possible_ids(x.source), _possible_ids(y.source)):
        if any(matches(wanted, [name]) or matches(wanted, [other]) for wanted in variables if "*" not in wanted):
            continue
        if _overlap(a, b) and not a.equals(b) and not _are_row_numbers(a, b):
            raise InputError(
                f"Column {name!r} of {x.source.title} and column {other!r} of {y.source.title} hold the same ids in "
                f"different rows. Join the files on them with 'data.id={other}', or remove one to pair by position."
            )


def _are_row_numbers(a: pa.Array, b: pa.Array) -> bool:
    """Row numbers, of which one may start at 0 and the other at 1."""
    return all(
        fits(ids, r"^\d{1,15}$").all() and (np.diff(pc.cast(ids, pa.int64())) == 1).all() and int(ids[0].as_py()) <= 1
        for ids in (a, b)
    )


def _check_same_names(x: Selection, y: Selection) -> None:
    others = {plain(name): name for name in y.source.names}
    for name in x.source.names[:64]:
        if (other := others.get(plain(name))) is not None:
            try:
                a, b = ids_of(column_of(x.source, name)), ids_of(column_of(y.source, other))
            except InputError:  # it matters only once it is selected
                continue
            is_key = len(pc.unique(a)) == len(a) and pc.is_in(a, b).to_numpy(zero_copy_only=False).mean() > 0.5
            if is_key and (not a.equals(b) or (name in x.names and other in y.names)):
                raise InputError(
                    f"{x.source.title} and {y.source.title} share the column {name!r}, which looks like an id. "
                    f"Join them on it with data.id={name}, or rename it in one of them to pair rows by position."
                )
