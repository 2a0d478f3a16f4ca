"""Exact copies of rows, as resampling or a faulty join leaves them, told from values that repeat by chance."""

import math

import numpy as np

from mine.data.sample import SampledColumn, combined, sampled_column, spread
from mine.data.stores import View, chunks
from mine.data.variables import Pairs, Table, Texts, Variable, store_of
from mine.io.limits import MIN_ROWS

MIN_COPIED = 5  # different rows. Fewer are point masses, such as (0, 0)
POINT_MASS = 10  # so is a row that repeats this many times as often as the usual repeated one
OVER_CHANCE = 3  # the factor by which copied rows must outnumber those that chance explains
ROWS, COLUMNS = 10_000, 256  # from which that chance is estimated


def originals(pairs: Pairs) -> np.ndarray:
    """(N,): the position of the first row that each is a copy of, or else its own."""
    keys = {name: _row_codes(variable) for name, variable in pairs.sides.items()}
    _, first, row, counts = np.unique(
        combined(*keys.values()), return_index=True, return_inverse=True, return_counts=True
    )
    positions, is_copied = np.arange(len(pairs)), counts > 1
    if len(first) < MIN_ROWS or is_copied.sum() < MIN_COPIED:
        return positions
    is_copied &= counts <= POINT_MASS * np.median(counts[is_copied])
    # The side that best tells rows apart decides: if it repeats by chance, the other may simply follow it.
    sides = [[name for name in keys if name != other] for other in "xy"]
    values = [combined(*(keys[name] for name in side))[first] for side in sides]
    for side, value in zip(sides, values, strict=True):
        if value.max() == np.max(values):
            columns = [column for name in side for column in _entries(pairs.sides[name], first)]
            if is_copied.mean() < OVER_CHANCE * _chance_of_repeat(columns, value):
                return positions
    return np.where(is_copied[row], first[row], positions)


def _row_codes(variable: Variable) -> np.ndarray:
    """(N,), equal for equal rows. Adding 0 turns -0.0 into 0.0."""
    rows = (row.tobytes() for _, block in chunks(store_of(variable)) for row in block + 0)
    hashes = np.fromiter(map(hash, variable.strings if isinstance(variable, Texts) else rows), np.int64)
    return combined(
        np.unique(hashes, return_inverse=True)[1], *(variable.codes.T if isinstance(variable, Table) else ())
    )


def _entries(variable: Variable, rows: np.ndarray) -> list[SampledColumn]:
    """Single columns, pixels or steps: unlike mixtures, they show when a side is discrete."""
    store, rows = store_of(variable), np.sort(rows)[spread(len(rows), ROWS)]
    picked = spread(math.prod(store.shape[1:]), COLUMNS)
    numbers = np.concatenate([block.reshape(len(block), -1)[:, picked] for _, block in chunks(View(store, rows))])
    codes = variable.codes[rows] if isinstance(variable, Table) else np.empty((0, 0))
    return [sampled_column(np.nan_to_num(values), part is numbers) for part in (numbers, codes) for values in part.T]


def _chance_of_repeat(columns: list[SampledColumn], value: np.ndarray) -> float:
    """The share of the distinct rows that would be drawn twice. `value` codes the side's value in each of them.

    A row expects as many repeats as the best of three guesses gives: its columns are independent; one column is
    independent of the rest; or other rows already have its value on this side.
    """
    rows = len(columns[0].codes)
    if any(column.levels is None and column.codes.max() == rows - 1 for column in columns):
        return 1.0  # a category, of which all else is a function
    # A row's own value is evidence that it can recur only if values lie on a grid.
    shares = np.array([(_others(column.codes) + column.grid) / rows for column in columns])
    weights = np.random.default_rng(0).integers(2**63, size=(len(columns), 1))
    terms = weights * [column.codes for column in columns]
    near = np.array([_others(rest) for rest in terms.sum(0) - terms])  # rows that agree in all other columns
    expected = np.maximum(rows * shares.prod(0), (near * shares).max(0)) * len(value) / rows
    return float(max(np.minimum(expected, 1).mean(), (_others(value) > 0).mean()))


def _others(values: np.ndarray) -> np.ndarray:
    """How many other entries equal each."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] - 1
