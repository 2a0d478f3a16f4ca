"""The test of conditional independence: generalised covariances (Shah and Peters, 2020) of the residuals.

For residuals r of x and s of y, T = Σ w r s has mean 0 if `given` explains the link, with w = 1 or a function of
`given`. What the model misses of both sides adds to T, so T must exceed an allowance for that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from mine.data.dependence import fading_lag
from mine.data.variables import Pairs
from mine.errors import Notice
from mine.statistics.inference import DRAWS, StandardError, units
from mine.statistics.regression import sums_by
from mine.statistics.residuals import Residuals

# Shares of the level: straight links, curved ones, those that change with `given`, and whatever else the critic sees.
STRAIGHT, CURVED, CHANGING, CRITIC = 0.5, 0.25, 0.15, 0.1
MISSED_A_TERM = 6.0  # the χ² of faint terms that is taken to be missed for each clear one
MAX_ALLOWANCE = 0.2  # as a correlation. Beyond it the user is warned
DIFFERENCE_BIAS = 0.05  # nats by which a difference of bounds may be too high


class ConditionalTest(NamedTuple):
    p_value: float  # of the residuals, whose shares of the level are counted in
    warnings: list[Notice]

    def joined_p_value(self, estimate: float, error: StandardError) -> float:
        """With a t-test of the difference of bounds, for links that no covariance shows."""
        return max(min(1.0, self.p_value, error.p_value(estimate - DIFFERENCE_BIAS) / CRITIC), 1 / (DRAWS + 1))


def conditional_test(found: Residuals, pairs: Pairs) -> ConditionalTest:
    x, y = found.x, found.y
    if pairs.time_gap:  # without its trend and season, a series forgets sooner
        lags = [fading_lag(column) for column in np.hstack([x.levels, y.levels]).T]
        pairs = replace(pairs, time_gap=min(pairs.time_gap, max(lags, default=0)))
    # Both sides lose the terms of both, so the simpler side bounds what they can still share.
    missed = MISSED_A_TERM * min(x.terms[0], y.terms[0])
    covariances = _Covariances(np.unique(units(pairs), return_inverse=True)[1], found.leverage, missed)
    straight, allowance = covariances.test(x.levels, y.levels)
    of_shapes = covariances._replace(missed=MISSED_A_TERM * np.sqrt(x.terms.sum() * y.terms.sum()))
    curved = [(x.shapes, np.hstack([y.levels, y.shapes])), (x.levels, y.shapes)]
    changing = [(x.levels * context[:, None], y.levels) for context in found.contexts.T]
    families = [
        (STRAIGHT, straight),
        (CURVED, [p_value for sides in curved for p_value in of_shapes.test(*sides)[0]]),
        (CHANGING, [p_value for sides in changing for p_value in covariances.test(*sides)[0]]),
    ]
    p_value = min([1.0, *(min(own) * len(own) / share for share, own in families if own)])
    is_sound = (x.is_modelled or y.is_modelled) and allowance <= MAX_ALLOWANCE
    return ConditionalTest(p_value, [] if is_sound else [_POORLY_MODELLED])


class _Covariances(NamedTuple):
    unit: np.ndarray  # (N,) codes with no gaps
    leverage: np.ndarray  # (N,)
    missed: float  # χ²

    def test(self, first: np.ndarray, second: np.ndarray) -> tuple[list[float], float]:
        """A two-sided p-value for each pair of columns, and the median allowance as a correlation."""
        first, second = (own[:, own.std(0) > 1e-6] for own in (first, second))  # else `given` decides the column
        sizes, free = np.bincount(self.unit), np.maximum(1 - self.leverage, 1e-3)[:, None]
        freedom = max(1.0, min(sizes.sum() ** 2 / (sizes @ sizes), free.sum()) - 1)
        p_values, allowances = [], []
        for column in first.T:
            products, scale = column[:, None] * second, np.linalg.norm(column) * np.linalg.norm(second, axis=0)
            sums = sums_by(self.unit, (products - free * products.sum(0) / free.sum()) / np.sqrt(free)) / scale
            # Of the correlation. The sandwich is too small where rare values have not met, so it gets a floor.
            variance = np.maximum(np.square(sums).sum(0) * (freedom + 1) / freedom, 1 / free.sum())
            excess = np.abs(products.sum(0)) / scale - self.missed * variance
            p_values += list(2 * stdtr(freedom, -np.maximum(excess, 0) / np.sqrt(variance)))
            allowances += list(self.missed * variance)
        return [float(p_value) for p_value in p_values], float(np.median(allowances or [0]))


_POORLY_MODELLED = Notice(
    "given_poorly_modelled",
    "These rows are too few to learn all that `given` tells about x and y. What was missed can read as a link, or "
    "hide one, so rely on neither the estimate nor the p-value. Condition on fewer columns, or use more rows.",
)
