"""Columns as a Table."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mine.data.stores import View, as_floats, chunks, pick_columns, settle, side_by_side
from mine.data.variables import RowStore, Table
from mine.errors import InputError
from mine.io.cells import Categories, holds_long_codes, is_numeric, numbers_among, read_categories, read_column
from mine.io.frames import Column
from mine.io.limits import MAX_COLUMNS


def scalar_names(column: Column) -> tuple[str, ...]:
    """A name for each number in a row of the column."""
    width = math.prod(column.shape[1:])
    if width > MAX_COLUMNS:
        raise InputError(f"{column} has {width:,} values a row, over the limit of {MAX_COLUMNS:,}. Reduce them.")
    return column.parts or ((column.name,) if width == 1 else tuple(f"{column.name}[{i}]" for i in range(width)))


def to_table(
    columns: Sequence[Column], categorical: Collection[str], numeric: Collection[str], missing: Sequence[str] | None
) -> Table:
    """A table whose gaps are NaN, or the code -1."""
    stores: list[RowStore] = []
    names: list[str] = []
    dates: list[str] = []
    labels: dict[str, Categories] = {}
    for column in columns:
        parts = scalar_names(column)
        if len(column.shape) == 1 and not is_numeric(column.values) and column.name not in categorical:
            read = read_column(column, missing, must_be_numeric=column.name in numeric)
            if isinstance(read, Categories):
                labels[column.name] = read
                continue
            dates += [column.name] if read.dtype.kind == "M" else []
            column = replace(column, values=_seconds(read) if read.dtype.kind in "mM" else read)
        if len(parts) == 1 and parts[0] not in numeric and holds_long_codes(column.values):
            categorical = {*categorical, *parts}
        for position, name in enumerate(parts):
            if name in categorical:
                labels[name] = read_categories(_single(column, position), missing)
        if positions := [position for position, name in enumerate(parts) if name not in categorical]:
            stores.append(_numbers(column, positions, missing))
            suffixes = (".real", ".imag") if column.values.dtype.kind == "c" else ("",)
            names += [parts[position] + suffix for position in positions for suffix in suffixes]
    inputs = tuple(name for column in columns for name in scalar_names(column))
    numbers = side_by_side(stores, columns[0].shape[0])
    return table_of(numbers, names, labels, input_names=inputs, date_names=tuple(dates))


def table_of(numeric: RowStore, names: Sequence[str], labels: Mapping[str, Categories], **others: Any) -> Table:
    """`names` are the numeric columns', and `others` are further fields."""
    codes = stack_codes([label.codes for label in labels.values()], numeric.shape[0])
    categories = tuple(label.names for label in labels.values())
    return Table(settle(numeric), tuple(names), codes, tuple(labels), categories, **others)


def _seconds(times: np.ndarray) -> np.ndarray:
    """Of a duration, or since 1970. NaN for NaT."""
    origin = np.datetime64(0, "s") if times.dtype.kind == "M" else np.timedelta64(0, "s")
    return (times - origin) / np.timedelta64(1, "s")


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
    sentinels = numbers_among(missing or ())
    return View(store, change=partial(_blank, sentinels)) if sentinels else store


def _blank(sentinels: list[float], block: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # one that float32 cannot hold matches no finite value
        return np.where(np.isin(block, np.array(sentinels, block.dtype)), np.nan, block)


def stack_codes(codes: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return np.stack(codes, axis=1) if codes else np.empty((rows, 0), np.int64)


def with_numbers(table: Table) -> Table:
    """A label that was inferred from whole numbers, as those numbers again: a join would lose its order."""
    if not table.ordered:
        return table
    numbers = np.array(table.categories[0], np.float64)[table.codes]
    return table_of(numbers, table.categorical_names, {}, input_names=table.input_names)


def columns_of(table: Table) -> dict[str, Table]:
    """Each column alone, by its name, in the order of the input."""
    found = {}
    for at, name in enumerate(table.numeric_names):
        dates = (name,) * (name in table.date_names)
        found[name] = table_of(pick_columns(table.numeric, [at]), [name], {}, date_names=dates)
    for name, codes, categories in zip(table.categorical_names, table.codes.T, table.categories, strict=True):
        found[name] = table_of(np.empty((len(table), 0)), (), {name: Categories(codes, categories)})
    return {name: found[name] for name in (*table.input_names, *found) if name in found}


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
        backbone=a.backbone or b.backbone,
        date_names=a.date_names + b.date_names,
    )
