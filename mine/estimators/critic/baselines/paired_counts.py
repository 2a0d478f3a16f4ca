"""Counting by pairs of columns, for sides of several discrete ones, such as two strings of symbols.

    T = Σⱼ Tⱼ(xₐ, yⱼ),    where a is the column of x that tells most about yⱼ

All columns together would have more combinations than there are rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from scipy.stats import chi2_contingency
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.estimators.critic.baselines.base import Baseline, Candidate
from mine.estimators.critic.baselines.counts import SMOOTHINGS, Coding, Counts, discrete_columns, gains
from mine.estimators.limits import CHOICE_ROWS, NARROW


@dataclass(frozen=True)
class PairedCounts(Baseline):
    name: ClassVar[str] = "counts"

    terms: tuple[Counts, ...]

    def score_all(self, x: Variable, y: Variable, rows: np.ndarray, device: torch.device) -> Tensor:
        first, *others = self.terms
        return sum((term.score_all(x, y, rows, device) for term in others), first.score_all(x, y, rows, device))

    def for_saving(self) -> "PairedCounts":
        return PairedCounts(tuple(term.for_saving() for term in self.terms))


def candidates(x: Variable, y: Variable, fold: Fold) -> Iterator[Candidate]:
    if not (isinstance(x, Table) and isinstance(y, Table)):
        return
    rows = fold.train[:CHOICE_ROWS]
    of_x, of_y = ([one for one, size in discrete_columns(side, rows).items() if size <= NARROW] for side in (x, y))
    if not all(1 < len(columns) <= NARROW // 4 for columns in (of_x, of_y)):
        return
    x_codes, y_codes = ({one: one.fitted(side, rows)(side, rows) for one in of} for side, of in ((x, of_x), (y, of_y)))
    partners = {b: max((_evidence(x_codes[a], y_codes[b]), at) for at, a in enumerate(of_x)) for b in of_y}
    chosen = [(of_x[at], b) for b, (evidence, at) in partners.items() if evidence > 0]
    if len(chosen) > 1:
        smoothing = SMOOTHINGS[int(np.argmax(sum(gains(x, y, codings, fold) for codings in chosen)))]
        fit = partial(_fitted, x, y, chosen, smoothing)
        yield Candidate(fit(fold.train), partial(fit, np.concatenate([fold.train, fold.validation])))


def _fitted(
    x: Table, y: Table, chosen: Sequence[tuple[Coding, Coding]], smoothing: tuple[float, float], rows: np.ndarray
) -> PairedCounts:
    return PairedCounts(tuple(Counts.fit(x, y, codings, rows, *smoothing) for codings in chosen))


def _evidence(a: np.ndarray, b: np.ndarray) -> float:
    """χ² of two columns of codes, less twice its spread under independence."""
    table = np.zeros((a.max() + 1, b.max() + 1))
    np.add.at(table, (a, b), 1)
    statistic, _, freedom, _ = chi2_contingency(table, correction=False)
    return statistic - freedom - 2 * np.sqrt(2 * freedom)
