"""Smoothed counting, for sides with few distinct values: categories, codes and whole numbers.

    q(b | a) = [max(n_ab - δ, 0) + (α + δ m_a) p(b)] / (n_a + α),    T = ln q(b | a) - ln p(b)

n counts rows, and m_a the values of b that were seen beside a. The discount δ doubts a pair that was seen once, and α
draws a rare a towards independence (Pitman and Yor's smoothing). a is the side with more values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.estimators.critic.baselines.base import Baseline, Candidate
from mine.estimators.limits import CHOICE_ROWS, FIT_ROWS, NARROW
from mine.transforms import between_rows

SMOOTHINGS = tuple(product(np.logspace(-1, 3, 9).tolist(), (0.0, 0.5, 0.75, 0.95)))  # α and δ
BINS = (2, 4, 8, 16)  # for a lone continuous column beside a discrete side
SINGLE_COLUMNS = 3  # tried alone: those with the most values, which a network learns worst
MIN_SHARED = 5  # rows with one number, from which a saved critic may hold it as the name of a class
_MIX = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier, which joins columns into one key


@dataclass(frozen=True)
class Coding:
    """Numbers the distinct values of some columns. One that training did not see gets the last number."""

    numeric: tuple[int, ...]
    categorical: tuple[int, ...]
    edges: Tensor | None  # of bins, for a continuous column
    keys: Tensor  # sorted

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        return type(self)(
            self.numeric, self.categorical, self.edges, torch.from_numpy(np.unique(self._keys(table, rows)))
        )

    def __len__(self) -> int:
        return len(self.keys) + 1

    def __call__(self, table: Table, rows: np.ndarray) -> np.ndarray:
        known, keys = self.keys.numpy(), self._keys(table, rows)
        at = np.searchsorted(known, keys)
        return np.where(np.r_[known, 0][at] == keys, at, len(known))

    def _keys(self, table: Table, rows: np.ndarray) -> np.ndarray:
        numbers = table.numeric[rows][:, self.numeric] if self.numeric else np.empty((len(rows), 0))
        if self.edges is not None:
            numbers = np.searchsorted(self.edges.numpy(), numbers)
        columns = np.hstack([numbers, table.codes[rows][:, self.categorical]]).astype(np.float64) + 0.0  # -0 is 0
        keys = np.zeros(len(rows), np.uint64)
        for column in columns.T:
            keys = (keys ^ np.ascontiguousarray(column).view(np.uint64)) * _MIX
            keys ^= keys >> np.uint64(32)
        return keys.view(np.int64)


@dataclass(frozen=True)
class Counts(Baseline):
    name: ClassVar[str] = "counts"

    x: Coding
    y: Coding
    pairs: Tensor  # (3, distinct pairs): x's number, y's, and how often they met
    strength: float
    discount: float

    @classmethod
    def fit(cls, x: Table, y: Table, codings: tuple[Coding, Coding], rows: np.ndarray, *smoothing: float) -> Self:
        x_coding, y_coding = codings[0].fitted(x, rows), codings[1].fitted(y, rows)
        cells, counts = np.unique(x_coding(x, rows) * len(y_coding) + y_coding(y, rows), return_counts=True)
        return cls(x_coding, y_coding, torch.from_numpy(np.stack([*divmod(cells, len(y_coding)), counts])), *smoothing)

    def score_all(self, x: Variable, y: Variable, rows: np.ndarray, device: torch.device) -> Tensor:
        assert isinstance(x, Table) and isinstance(y, Table)
        table, a, b = self.oriented(x, y, rows)
        (a, a_at), (b, b_at) = np.unique(a, return_inverse=True), np.unique(b, return_inverse=True)
        scores = _log_ratios(table, table[a][:, b].toarray(), a[:, None], b, self.strength, self.discount)
        spread = torch.from_numpy(scores).float().to(device)[torch.from_numpy(a_at)][:, torch.from_numpy(b_at)]
        return spread if len(self.x) >= len(self.y) else spread.T

    def for_saving(self) -> "Counts":
        """A number that few rows share would point to them, so it is forgotten, and then counts as never seen."""
        pairs, codings = self.pairs.clone(), [self.x, self.y]
        for side, coding in enumerate(codings):
            if coding.numeric and coding.edges is None:
                is_kept = self.pairs[side].bincount(self.pairs[2], len(coding.keys)) >= MIN_SHARED
                codings[side] = replace(coding, keys=coding.keys[is_kept])
                pairs[side] = (is_kept.cumsum(0) - 1).where(is_kept, -1)[pairs[side]]
        return replace(self, x=codings[0], y=codings[1], pairs=pairs[:, (pairs >= 0).all(0)])

    def oriented(self, x: Table, y: Table, rows: np.ndarray) -> tuple[csr_array, np.ndarray, np.ndarray]:
        """The counts n_ab, and the a and b of these rows."""
        first, second, counts = self.pairs.numpy()
        table = csr_array((counts, (first, second)), (len(self.x), len(self.y)))
        a, b = self.x(x, rows), self.y(y, rows)
        return (table, a, b) if len(self.x) >= len(self.y) else (csr_array(table.T), b, a)


def _log_ratios(
    table: csr_array, met: np.ndarray, a: np.ndarray, b: np.ndarray, strength: float, discount: float
) -> np.ndarray:
    """T, where `met` holds n_ab for these a and b."""
    by_b = table.sum(0) + 0.5
    spare = strength + discount * np.diff(table.indptr)[a]
    return np.log(((met - discount).clip(min=0) * by_b.sum() / by_b[b] + spare) / (table.sum(1)[a] + strength))


def candidates(x: Variable, y: Variable, fold: Fold) -> Iterator[Candidate]:
    """The best of the sides' codings, if both have one and not both are bins."""
    if not (isinstance(x, Table) and isinstance(y, Table)):
        return
    tried = [
        (gain, codings, smoothing)
        for codings in product(_codings(x, fold.train), _codings(y, fold.train))
        if any(coding.edges is None for coding in codings)
        for gain, smoothing in zip(gains(x, y, codings, fold), SMOOTHINGS, strict=True)
    ]
    if tried:
        _, codings, smoothing = max(tried, key=lambda trial: trial[0])
        refit = partial(Counts.fit, x, y, codings, np.concatenate([fold.train, fold.validation]), *smoothing)
        yield Candidate(Counts.fit(x, y, codings, fold.train, *smoothing), refit)


def gains(x: Table, y: Table, codings: tuple[Coding, Coding], fold: Fold) -> np.ndarray:
    """The mean T of the validation rows, in nats, under each of `SMOOTHINGS`."""
    table, a, b = Counts.fit(x, y, codings, fold.train, 0, 0).oriented(x, y, fold.validation[:CHOICE_ROWS])
    met = table[a, b]
    return np.array([_log_ratios(table, met, a, b, *smoothing).mean() for smoothing in SMOOTHINGS])


def discrete_columns(table: Table, rows: np.ndarray) -> dict[Coding, int]:
    """The categories, and the whole numbers that repeat, each with its number of values."""
    numbers = table.numeric[rows] if len(table.numeric_names) <= NARROW else np.empty((len(rows), 0))
    sizes = {Coding((), (at,), None, torch.empty(0)): len(names) for at, names in enumerate(table.categories)}
    for at in np.flatnonzero((numbers == np.rint(numbers)).all(0)).tolist():
        if (size := len(np.unique(numbers[:, at]))) < 0.9 * len(rows):
            sizes[Coding((at,), (), None, torch.empty(0))] = size
    return sizes


def _codings(table: Table, rows: np.ndarray) -> list[Coding]:
    """All discrete columns together, and some alone; or bins of a lone continuous column."""
    nothing, sizes = torch.empty(0), discrete_columns(table, rows[:FIT_ROWS])
    if not sizes:
        if len(table.numeric_names) != 1:
            return []
        ordered = torch.from_numpy(np.sort(table.numeric[rows[:FIT_ROWS]].T)).double()
        return [Coding((0,), (), between_rows(ordered, torch.arange(1, bins) / bins)[0][0], nothing) for bins in BINS]
    alone = sorted(sizes, key=lambda coding: -sizes[coding])[:SINGLE_COLUMNS]
    together = Coding(
        sum((one.numeric for one in sizes), ()), sum((one.categorical for one in sizes), ()), None, nothing
    )
    return [together, *alone] if len(sizes) > 1 else alone
