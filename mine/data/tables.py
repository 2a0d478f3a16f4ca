"""Columns as a Table: first a draft that may have gaps, then, on the rows that are kept, a tidy one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mine.data.cells import Categories, is_numeric, read_categories, read_column
from mine.data.limits import MAX_CATEGORIES, MAX_COLUMNS
from mine.data.sources import Column, listing
from mine.data.stores import View, as_floats, chunks, pick_columns, settle, side_by_side
from mine.data.variables import RowStore, Table
from mine.errors import InputError, Notice

MAX_INFERRED_LABELS = 1000
ROWS_PER_INFERRED_LABEL = 10


def scalar_names(column: Column) -> tuple[str, ...]:
    """A name for each number in a row of the column."""
    width = math.prod(column.shape[1:])
    if width > MAX_COLUMNS:
        raise InputError(f"{column} has {width:,} values a row, over the limit of {MAX_COLUMNS:,}. Reduce them.")
    return column.parts or ((column.name,) if width == 1 else tuple(f"{column.name}[{i}]" for i in range(width)))


def draft_table(
    columns: Sequence[Column], categorical: Collection[str], numeric: Collection[str], missing: Sequence[str] | None
) -> Table:
    """A table whose gaps are NaN, or the code -1."""
    stores: list[RowStore] = []
    names: list[str] = []
    labels: dict[str, Categories] = {}
    for column in columns:
        parts = scalar_names(column)
        if len(column.shape) == 1 and not is_numeric(column.values) and column.name not in categorical:
            read = read_column(column, missing, must_be_numeric=column.name in numeric)
            if isinstance(read, Categories):
                labels[column.name] = read
                continue
            column = replace(column, values=read)
        for position, name in enumerate(parts):
            if name in categorical:
                labels[name] = read_categories(_single(column, position), missing)
        if positions := [position for position, name in enumerate(parts) if name not in categorical]:
            stores.append(_numbers(column, positions, missing))
            suffixes = (".real", ".imag") if column.values.dtype.kind == "c" else ("",)
            names += [parts[position] + suffix for position in positions for suffix in suffixes]
    rows = columns[0].shape[0]
    return Table(
        numeric=settle(side_by_side(stores, rows)),
        numeric_names=tuple(names),
        codes=_stack([label.codes for label in labels.values()], rows),
        categorical_names=tuple(labels),
        categories=tuple(label.names for label in labels.values()),
        input_names=tuple(name for column in columns for name in scalar_names(column)),
    )


def _flat(block: np.ndarray) -> np.ndarray:
    return block.reshape(len(block), math.prod(block.shape[1:]))


def _single(column: Column, position: int) -> Column:
    if len(column.shape) == 1:
        return column
    return replace(column, values=np.concatenate([_flat(block)[:, position] for _, block in chunks(column.values)]))


def _numbers(column: Column, positions: list[int], missing: Sequence[str] | None) -> RowStore:
    if not is_numeric(column.values):
        raise InputError(f"{column} has shape {column.shape} and holds {column.values.dtype}. It must hold numbers.")
    store = View(pick_columns(View(column.values, change=_flat), positions), change=as_floats)
    sentinels = [float(word) for word in missing or () if word.removeprefix("-").replace(".", "", 1).isdecimal()]
    return View(store, change=partial(_blank, sentinels)) if sentinels else store


def _blank(sentinels: list[float], block: np.ndarray) -> np.ndarray:
    return np.where(np.isin(block, np.array(sentinels, block.dtype)), np.nan, block)


def _stack(codes: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return np.stack(codes, axis=1) if codes else np.empty((rows, 0), np.int64)


def tidy_table(table: Table, side: str, numeric: Collection[str]) -> tuple[Table, list[Notice]]:
    """Without constant columns or unused categories; and as a label, if that is what its one column is."""
    varying = np.flatnonzero(varies(table.numeric))
    labels = {}
    for name, codes, categories in zip(table.categorical_names, table.codes.T, table.categories, strict=True):
        used = np.bincount(codes, minlength=len(categories)) > 0
        if used.sum() > 1:
            _check_category_count(name, side, int(used.sum()), len(table))
            labels[name] = Categories((used.cumsum() - 1)[codes], tuple(categories[i] for i in np.flatnonzero(used)))
    tidy = replace(
        table,
        numeric=settle(pick_columns(table.numeric, varying)),
        numeric_names=tuple(table.numeric_names[position] for position in varying),
        codes=_stack([label.codes for label in labels.values()], len(table)),
        categorical_names=tuple(labels),
        categories=tuple(label.names for label in labels.values()),
    )
    notices = _constant_notices(table, tidy, side) + _counter_notices(tidy, side, numeric)
    is_lone_number = len(tidy.numeric_names) == 1 and not labels and tidy.numeric_names[0] not in numeric
    return (_as_label_if_whole(tidy) if is_lone_number else tidy), notices


def varies(store: RowStore) -> np.ndarray:
    """Which entries differ between rows. Stops reading once all do."""
    first = store[:1]
    seen = np.zeros(store.shape[1:], bool)
    for _, block in chunks(store):
        seen |= ((block != first) & ~(np.isnan(block) & np.isnan(first))).any(axis=0)
        if seen.all():
            break
    return seen


def _check_category_count(name: str, side: str, count: int, rows: int) -> None:
    if count > min(MAX_CATEGORIES, 0.75 * rows):
        raise InputError(
            f"Column {name!r} of {side} has {count:,} different values in {rows:,} rows: it looks like an id or "
            f"free text, not a label. The limit is {MAX_CATEGORIES:,} categories, and three for every four rows. "
            "Leave it out, or use it as data.id or data.groups."
        )


def _constant_notices(draft: Table, tidy: Table, side: str) -> list[Notice]:
    kept = {*tidy.numeric_names, *tidy.categorical_names}
    dropped = [name for name in (*draft.numeric_names, *draft.categorical_names) if name not in kept]
    if not dropped:
        return []
    outcome = f"so {side} carries no information" if tidy.is_constant else "and left out"
    return [Notice("constant_column", f"Constant in {side}, {outcome}: {listing(dropped)}.")]


def _counter_notices(table: Table, side: str, numeric: Collection[str]) -> list[Notice]:
    """A row number predicts whatever the file was sorted by."""
    head = table.numeric[:64]
    suspects = np.flatnonzero((np.diff(head, axis=0) == 1).all(axis=0) & (head[0] % 1 == 0))
    return [
        Notice(
            "id_column",
            f"Column {name!r} of {side} counts the rows, so it reveals whatever they are sorted by. "
            "Leave it out, or list it in data.numeric if it is a real variable.",
        )
        for name in (table.numeric_names[position] for position in suspects)
        if name not in numeric
    ]


def _as_label_if_whole(table: Table) -> Table:
    values = table.numeric[:][:, 0]
    if (values % 1).any():
        return table
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > min(MAX_INFERRED_LABELS, len(table) / ROWS_PER_INFERRED_LABEL):
        return table
    categories = tuple(str(int(value)) for value in distinct)
    no_numbers = np.empty((len(table), 0))
    return Table(no_numbers, (), codes[:, None], table.numeric_names, (categories,), True, table.input_names)


def join(a: Table, b: Table) -> Table:
    """The columns of both, as one variable."""
    if a.is_constant or b.is_constant:
        return b if a.is_constant else a
    return Table(
        numeric=settle(side_by_side([a.numeric, b.numeric], len(a))),
        numeric_names=a.numeric_names + b.numeric_names,
        codes=np.concatenate([a.codes, b.codes], axis=1),
        categorical_names=a.categorical_names + b.categorical_names,
        categories=a.categories + b.categories,
        input_names=a.input_names + b.input_names,
    )
