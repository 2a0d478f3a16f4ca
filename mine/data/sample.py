"""A sample of the rows and columns, on which to look for dependence between rows."""

import math
from dataclasses import dataclass

import numpy as np

from mine.data.stores import View, chunks
from mine.data.variables import Pairs, Table, Variable, store_of

MAX_ROWS = 50_000
MAX_VALUES = 2**26
COLUMNS_PER_SIDE = 16
FEW_LEVELS = 20


@dataclass(frozen=True, eq=False)
class SampledColumn:
    side: str
    name: str
    codes: np.ndarray  # (n,) index of each row's value among the distinct ones, in their order
    ranks: np.ndarray  # (n,) in (0, 1), equal for equal values
    levels: np.ndarray | None  # the distinct values, ascending; None for categories

    @property
    def grid(self) -> float:
        """The share of its values that are evenly spaced, or were before a smooth map. 0 if it is continuous."""
        if self.levels is None or len(self.levels) < FEW_LEVELS:
            return 1.0
        growth = np.diff(np.log(np.diff(self.levels.astype(np.float64))))
        return float((np.minimum(np.abs(growth[1:]), np.abs(np.diff(growth))) < 0.01).mean())


def sample_columns(pairs: Pairs, count: int | None = None) -> list[SampledColumn]:
    """Some columns of each side, over one stretch of neighbouring rows: `count`, or as many as are cheap."""
    sides = {"x": pairs.x, "y": pairs.y}
    width = sum(math.prod(store_of(variable).shape[1:]) for variable in sides.values())
    count = count or min(len(pairs), MAX_ROWS, max(2000, MAX_VALUES // max(1, width)))
    rows = np.arange(count) + (len(pairs) - count) // 2
    features = [feature for side, variable in sides.items() for feature in _features(side, variable, rows)]
    return [feature for feature in features if feature.codes.any()]


def _features(side: str, variable: Variable, rows: np.ndarray) -> list[SampledColumn]:
    store = View(store_of(variable), rows)
    if not isinstance(variable, Table):  # single pixels say little, so take random mixtures of all
        mixture = np.random.default_rng(0).standard_normal((math.prod(store.shape[1:]), COLUMNS_PER_SIDE), np.float32)
        mixed = np.concatenate([np.nan_to_num(block.reshape(len(block), -1)) @ mixture for _, block in chunks(store)])
        return [sampled_column(values, True, side, side) for values in mixed.T]
    numeric = np.union1d(spread(len(variable.numeric_names) - len(variable.cycles)), _seem_sorted(store, len(rows)))
    categorical = spread(len(variable.categorical_names))
    numbers = np.concatenate([block[:, numeric] for _, block in chunks(store)])
    return [
        *(
            sampled_column(values, True, side, variable.numeric_names[i])
            for i, values in zip(numeric, numbers.T, strict=True)
        ),
        *(sampled_column(variable.codes[rows, i], False, side, variable.categorical_names[i]) for i in categorical),
    ]


def spread(count: int, most: int = COLUMNS_PER_SIDE) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _seem_sorted(store: View, rows: int) -> np.ndarray:
    """A column by which the rows are sorted explains much, so it must not be passed over."""
    sample = store[:: max(1, rows // 64)]
    rises, falls = (sample[1:] > sample[:-1]).any(axis=0), (sample[1:] < sample[:-1]).any(axis=0)
    return np.flatnonzero(rises != falls)[:2]


def sampled_column(values: np.ndarray, numeric: bool, side: str = "", name: str = "") -> SampledColumn:
    levels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = ((counts.cumsum() - counts / 2) / len(values))[codes]
    return SampledColumn(side, name, codes, ranks, levels if numeric else None)


def combined(*codes: np.ndarray) -> np.ndarray:
    """One code for each combination of codes that occurs."""
    joint = codes[0]
    for column in codes[1:]:
        joint = np.unique(joint * (column.max() + 1) + column, return_inverse=True)[1]
    return joint
