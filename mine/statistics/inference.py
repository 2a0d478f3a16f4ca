"""The interval and the test against independence. Both respect groups and time order."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from mine.data.variables import Pairs
from mine.statistics.bound import FoldScores

DRAWS = 99_999
RESOLVED = 1e-3  # the least p-value that rotations resolve: small folds often draw the true pairing itself
LEAST_P_VALUE = 1e-300  # it never underflows to 0
MIN_TIME_BLOCKS = 5


def units(pairs: Pairs) -> np.ndarray:
    """(N,): the independent unit that each row belongs to: itself, its group, or its stretch of time."""
    if pairs.groups is not None:
        return pairs.groups
    length = min(2 * (pairs.time_gap or 0) + 1, len(pairs) // MIN_TIME_BLOCKS)
    return np.arange(len(pairs)) // length


class StandardError:
    """The sampling error of a mean of the rows' influences, summed within units (a sandwich estimate)."""

    def __init__(self, influence: np.ndarray, unit: np.ndarray) -> None:
        _, members, sizes = np.unique(unit, return_inverse=True, return_counts=True)
        sums = np.bincount(members, influence - influence.mean())
        self.effective_units = max(2, round(len(unit) ** 2 / int(sizes @ sizes)))  # fewer than there are, if uneven
        self.freedom = self.effective_units - 1
        self.error = float(np.sqrt(sums @ sums * self.effective_units / self.freedom)) / len(influence)

    @property
    def reach(self) -> float:
        """Half of the 95% interval."""
        return float(stdtrit(self.freedom, 0.975)) * self.error

    def p_value(self, estimate: float) -> float:
        """One-sided, against a true value of 0, with the same widening by √2 as for the rotations."""
        if estimate <= 0:
            return 1.0
        return max(LEAST_P_VALUE, float(stdtr(self.freedom, -estimate / (2**0.5 * self.error + 1e-12))))


def lead_over_rotations(folds: Sequence[FoldScores]) -> float:
    """The mean score of true pairs less that of all pairs, in nats, which is 0 on average without dependence.

    Weights that depend on both sides spread it wider than any rotation shows, so it is for a t-test.
    """
    lead = sum(sums[0] - sums.mean() for fold in folds for sums in fold.rotations)
    return float(lead) / sum(len(fold.rows) for fold in folds)


def rotation_p_value(folds: Sequence[FoldScores], seed: int) -> float:
    """How often rotating y against x, within each fold, scores as well as the true pairing.

    Under a frozen critic this is exact for one fold. A rotation, unlike a shuffle, keeps groups and stretches of time
    whole. Each fold's test rows train the other critics, which can double the variance of the folds' sum, so the
    rotations' spread is widened by √2.
    """
    rng = np.random.default_rng(seed)
    observed, rotated = 0.0, np.zeros(DRAWS)
    for fold in folds:
        steps = max(map(len, fold.rotations))
        turns = np.arange(steps) / steps
        sums = np.sum([shifts[(turns * len(shifts)).round().astype(int) % len(shifts)] for shifts in fold.rotations], 0)
        sums -= sums.mean()
        observed += sums[0]
        rotated += rng.choice(sums, DRAWS)
    return float(1 + np.count_nonzero(2**0.5 * rotated >= observed - 1e-9)) / (DRAWS + 1)
