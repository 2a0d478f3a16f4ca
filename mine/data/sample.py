"""A sample of the rows and columns, on which to look for dependence between rows."""

import math
from dataclasses import dataclass

import numpy as np

from mine.data.stores import View, chunks
from mine.data.variables import Pairs, Table, Variable, store_of

MAX_ROWS = 50_000
MAX_VALUES = 2**26
COLUMNS_PER_SIDE = 16


@dataclass(frozen=True, eq=False)
class SampledColumn:
    side: str
    name: str
    codes: np.ndarray  # (n,) index of each row's value among the distinct ones, in their order
    ranks: np.ndarray  # (n,) in (0, 1), equal for equal values
    levels: np.ndarray | None  # the distinct values, ascending; None for categories


def sample_columns(pairs: Pairs) -> list[SampledColumn]:
    """Some columns of each side, over one stretch of neighbouring rows."""
    sides = {"x": pairs.x, "y": pairs.y}
    width = sum(math.prod(store_of(variable).shape[1:]) for variable in sides.values())
    count = min(len(pairs), MAX_ROWS, max(2000, MAX_VALUES // max(1, width)))
    rows = np.arange(count) + (len(pairs) - count) // 2
    features = [feature for side, variable in sides.items() for feature in _features(side, variable, rows)]
    return [feature for feature in features if feature.codes.any()]


def _features(side: str, variable: Variable, rows: np.ndarray) -> list[SampledColumn]:
    store = View(store_of(variable), rows)
    if not isinstance(variable, Table):  # single pixels say little, so take random mixtures of all
        mixture = np.random.default_rng(0).standard_normal((math.prod(store.shape[1:]), COLUMNS_PER_SIDE), np.float32)
        mixed = np.concatenate([np.nan_to_num(block.reshape(len(block), -1)) @ mixture for _, block in chunks(store)])
        return [_feature(side, side, values, True) for values in mixed.T]
    numeric = np.union1d(_spread(len(variable.numeric_names)), _seem_sorted(store, len(rows)))
    categorical = _spread(len(variable.categorical_names))
    numbers = np.concatenate([block[:, numeric] for _, block in chunks(store)])
    return [
        *(
            _feature(side, variable.numeric_names[i], values, True)
            for i, values in zip(numeric, numbers.T, strict=True)
        ),
        *(_feature(side, variable.categorical_names[i], variable.codes[rows, i], False) for i in categorical),
    ]


def _spread(columns: int) -> np.ndarray:
    return np.linspace(0, columns - 1, min(columns, COLUMNS_PER_SIDE)).round().astype(np.int64)


def _seem_sorted(store: View, rows: int) -> np.ndarray:
    """A column by which the rows are sorted explains much, so it must not be passed over."""
    sample = store[:: max(1, rows // 64)]
    rises, falls = (sample[1:] > sample[:-1]).any(axis=0), (sample[1:] < sample[:-1]).any(axis=0)
    return np.flatnonzero(rises != falls)[:2]


def _feature(side: str, name: str, values: np.ndarray, numeric: bool) -> SampledColumn:
    levels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = ((counts.cumsum() - counts / 2) / len(values))[codes]
    return SampledColumn(side, name, codes, ranks, levels if numeric else None)


def combined(*codes: np.ndarray) -> np.ndarray:
    """One code for each combination of codes that occurs."""
    joint = codes[0]
    for column in codes[1:]:
        joint = np.unique(joint * (column.max() + 1) + column, return_inverse=True)[1]
    return joint
