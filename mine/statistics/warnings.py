"""The warnings that a result can carry, but for those of the data and of gradient health. Each says what to do."""

import math
from collections.abc import Sequence

import numpy as np

from mine.data.variables import Pairs
from mine.errors import Notice
from mine.statistics.blocks import MIN_NEGATIVES
from mine.statistics.bound import FoldScores
from mine.statistics.entropy import entropy, entropy_ceiling
from mine.statistics.inference import units

MAX_RESOLVED = 5.0  # nats. A network cannot be relied on to draw a dependence that is much sharper
SLIGHT, SHORT = 0.1, 0.2  # nats
FEW_ROWS, FEW_UNITS = 500, 50
STILL_RISING = 0.02  # nats


def saturation(folds: Sequence[FoldScores], pairs: Pairs) -> list[Notice]:
    bound = float(np.concatenate([fold.pointwise for fold in folds]).mean())
    ceiling = entropy_ceiling(pairs.x, pairs.y)
    if ceiling is not None and bound > ceiling - SLIGHT / 2:
        return []  # nothing is left to find
    unit = units(pairs)
    negatives_a_row = np.median([min(len(fold.rotations[0]), len(np.unique(unit[fold.rows]))) for fold in folds])
    few_carry = np.median([fold.effective_negatives for fold in folds]) < MIN_NEGATIVES and bound > 1
    if bound > SLIGHT and any(_hidden_entropy(label, folds) > SLIGHT for label in pairs.labels):
        cause = "Each test fold holds only some of the classes, which caps what it can show"
        advice = "To see further, lower training.folds, or collect more groups or stretches of each class."
    elif bound > MAX_RESOLVED:
        cause = "The dependence is stronger than samples can measure closely"
        advice = "If you did not expect that, look for a column that is on both sides."
    elif few_carry or bound > max(math.log(negatives_a_row) - 1, 1):
        cause = "The dependence is about as strong as this many independent rows can show"
        advice = "To see further, use more of them, and raise evaluation.negatives."
    else:
        return []
    return [Notice("saturated", f"{cause}, so read the estimate as 'at least'. {advice}")]


def _hidden_entropy(label: np.ndarray, folds: Sequence[FoldScores]) -> float:
    """Nats of the label that the fold alone gives away, and that no comparison within a fold can show."""

    def within_folds(codes: np.ndarray) -> float:
        return sum(entropy(np.bincount(codes[fold.rows])) * len(fold.rows) for fold in folds) / len(codes)

    # Rare values are missing from any fold, however it is drawn, and that is no fault of these.
    return within_folds(np.random.default_rng(0).permutation(label)) - within_folds(label)


def undertraining(recent_gain: float, curve: str = "bound") -> list[Notice]:
    if recent_gain <= STILL_RISING:
        return []
    message = (
        f"Training reached training.max_steps while the {curve} was still rising, by {recent_gain:.2f} nats in the "
        "last quarter, so the estimate is probably low. Raise training.max_steps, or use a slower preset."
    )
    return [Notice("undertrained", message)]


def shortfall(bound: float, best: float, doubt: str) -> list[Notice]:
    """What the best estimate says of a bound. `doubt` is why its range has no top, if it has none."""
    short = f"The truth is probably well above the bound, near {best:.2f} nats. Read the bound as 'at least'."
    notices = [Notice("falls_short", short)] if best - max(bound, 0.0) > SHORT else []
    return notices + [Notice("open_interval", f"{doubt}, so the best guess's range has no top.")] * bool(doubt)


def possible_subjects(clusters: int, as_rows: float, as_groups: float, p_value: float) -> Notice:
    """The estimates are with the rows as independent, and with the clusters as groups."""
    message = (
        f"The rows fall into {clusters:,} tight clusters, and the data cannot tell whether those are subjects. If the "
        f"rows are independent, the estimate is {as_rows:z.3f} nats. If the clusters are subjects, it is "
        f"{as_groups:z.3f}, with p = {p_value:.2g}. Name the subjects with data.groups, or set data.independent=true."
    )
    return Notice("dependent_rows", message)


def scarcity(count: int, rows: int, is_weighted: bool = False) -> list[Notice]:
    """`count` is that of the independent units, in effect."""
    if count < min(rows, FEW_UNITS):
        few = f"{count} independent groups or stretches of time, in effect"
    elif rows < FEW_ROWS:
        few = f"{rows} rows" + ", in effect" * is_weighted
    else:
        return []
    message = f"There are only {few}, so the estimate is noisy. Go by the range, and collect more if you can."
    return [Notice("few_rows", message)]
