"""The warnings that evaluation puts on a result. Each says what to do."""

import math
from collections.abc import Sequence

import numpy as np

from mine.errors import Notice
from mine.evaluation.held_out import FoldScores

MIN_EFFECTIVE_NEGATIVES = 100  # in the median fold
MAX_RESOLVED = 5.5  # nats. The start cannot make one coordinate much sharper than this
FEW_UNITS = 500
STILL_RISING = 0.02  # nats

DIFFERENCE_OF_BOUNDS = Notice(
    "difference_of_bounds",
    "Conditional information is estimated as a difference of two lower bounds, which is itself no bound: it can be "
    "too high as well as too low. Check a finding with preset=thorough, which tightens both.",
)


def saturation(folds: Sequence[FoldScores], ceiling: float | None) -> list[Notice]:
    bound = float(np.concatenate([fold.pointwise for fold in folds]).mean())
    if ceiling is not None and bound > ceiling - 0.05:
        return []  # nothing is left to find
    rivals = np.median([len(fold.shifts[0]) for fold in folds])
    few_carry = np.median([fold.effective_negatives for fold in folds]) < MIN_EFFECTIVE_NEGATIVES and bound > 1
    if not few_carry and bound < min(max(math.log(rivals) - 1, 1), MAX_RESOLVED):
        return []
    message = (
        "The dependence is about as strong as this many rows can show, so read the estimate as 'at least'. "
        "To see further, use more rows and raise evaluation.negatives."
    )
    return [Notice("saturated", message)]


def undertraining(recent_gain: float) -> list[Notice]:
    if recent_gain <= STILL_RISING:
        return []
    message = (
        f"Training reached training.max_steps while the bound was still rising, by {recent_gain:.2f} nats in the last "
        "quarter, so the estimate is probably low. Raise training.max_steps, or use a slower preset."
    )
    return [Notice("undertrained", message)]


def scarcity(units: int, rows: int) -> list[Notice]:
    if units >= (FEW_UNITS if units == rows else FEW_UNITS // 10):
        return []
    what = "rows" if units == rows else "independent groups or stretches of time"
    message = (
        f"There are only {units} {what}, so the estimate is noisy and misses all but simple dependence. "
        "Go by the interval, and collect more if you can."
    )
    return [Notice("few_rows", message)]
