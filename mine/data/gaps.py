"""Where a variable has missing values, and the variable without those rows."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mine.data.stores import View, chunks, settle
from mine.data.variables import Images, Pairs, Sequences, Table, Texts, Variable, store_of
from mine.errors import InputError
from mine.io.frames import Column


def take_rows(variable: Variable, rows: np.ndarray) -> Variable:
    store = settle(View(store_of(variable), rows))
    if isinstance(variable, Table):
        if output := variable.backbone:
            inputs = None if output.model_inputs is None else View(output.model_inputs, rows)
            output = replace(output, power_means=View(output.power_means, rows), model_inputs=inputs)
        return replace(variable, numeric=store, codes=variable.codes[rows], backbone=output)
    if isinstance(variable, Texts):
        return replace(variable, strings=variable.strings[rows], sketch=store)
    if isinstance(variable, Images):
        return replace(
            variable, pixels=store, originals=None if variable.originals is None else variable.originals[rows]
        )
    return replace(variable, steps=store)


def pairs_at(pairs: Pairs, rows: np.ndarray) -> Pairs:
    taken: dict[str, Any] = {side: take_rows(variable, rows) for side, variable in pairs.sides.items()}
    groups = None if pairs.groups is None else np.unique_inverse(pairs.groups[rows]).inverse_indices
    clock = None if pairs.clock is None else pairs.clock[rows]
    return replace(pairs, **taken, source_rows=pairs.source_rows[rows], groups=groups, clock=clock)


def find_gaps(variable: Variable, column: Column, side: str) -> tuple[np.ndarray, Counter[str]]:
    """Which rows have a missing value, and how many each column has. Infinity is refused.

    `column` is any of the variable's, and locates rows for messages.
    """
    gaps = np.zeros(len(variable), bool)
    counts: Counter[str] = Counter()
    names = variable.numeric_names if isinstance(variable, Table) else (column.name,)
    for rows, block in chunks(store_of(variable)):
        if np.isfinite(block).all():
            continue
        if np.isinf(block).any():
            row, position = np.argwhere(np.isinf(block))[0][:2]
            name = names[position if isinstance(variable, Table) else 0]
            raise InputError(
                f"{side} has an infinite value in {name!r} at {column.place(rows.start + row)}. "
                "All values must be finite: correct it, or leave it empty (NaN) to drop the row."
            )
        holes = _holes(variable, np.isnan(block))
        gaps[rows] = holes.any(axis=1)
        counts.update(dict(zip(names, holes.sum(axis=0).tolist(), strict=True)))
    if isinstance(variable, Table):
        gaps |= (variable.codes < 0).any(axis=1)
        counts.update(dict(zip(variable.categorical_names, (variable.codes < 0).sum(axis=0).tolist(), strict=True)))
    return gaps, +counts


def _holes(variable: Variable, nan: np.ndarray) -> np.ndarray:
    """(rows, columns) for a table, and else (rows, 1)."""
    if isinstance(variable, Table):
        return nan
    if isinstance(variable, Sequences):
        ended = np.logical_and.accumulate(np.asarray(nan.all(axis=1))[:, ::-1], axis=1)[:, ::-1]
        nan = (nan & ~ended[:, None]) | ended[:, None, :1]  # NaN before the end, or no steps at all
    return np.asarray(nan.any(axis=tuple(range(1, nan.ndim))))[:, None]
