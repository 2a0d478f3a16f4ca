"""Early stopping for one fold.

Each fold decides alone, because the other folds' validation rows are among its test rows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

PROGRESS = 0.003  # nats that count as progress, or this share of a bound over 1
GRACE = 0.25  # patience grows by this share of the steps taken, since late gains come slowly
CATCH_UP = 1.5  # times the patience: the steps that a network has to catch up with its first weights
COLLAPSE = 1.0  # nats lost on validation rows, or half the bound if that is more


class ValidationBound(NamedTuple):
    bound: float  # nats
    variance: float  # nats², which few negatives and dependent rows add. It is about twice the overshoot


@dataclass
class Stopping:
    patience: int
    luck: float  # nats by which a network must beat its first weights. The best of many tries is ahead by chance alone
    needs_lead: bool = False  # whether a network that only draws level with its first weights is given up
    best: float = -math.inf
    best_step: int = 0
    milestone: float = -math.inf
    milestone_step: int = 0
    is_done: bool = False

    def is_new_best(self, step: int, validation: ValidationBound) -> bool:
        """Takes in the validation after `step` steps."""
        if self.is_done:
            return False
        progress = PROGRESS * max(1.0, validation.bound)
        # The first weights set no milestone: a network that is still catching up is making progress.
        if step and validation.bound > self.milestone + progress + validation.variance:
            self.milestone, self.milestone_step = validation.bound, step
        # A network that has learned its rows by heart never recovers, and goes on to explode.
        has_collapsed = validation.bound < self.milestone - max(COLLAPSE, self.milestone / 2)
        patience = self.patience / 8 if has_collapsed else self.patience
        is_stalled = step - self.milestone_step >= patience + GRACE * self.milestone_step
        is_behind = not self.best_step and validation.bound < self.best + (progress if self.needs_lead else -progress)
        self.is_done = is_stalled or (is_behind and step >= CATCH_UP * self.patience)
        margin = validation.variance if self.best_step else self.luck + math.sqrt(validation.variance)
        if not validation.bound > self.best + margin:
            return False
        self.best, self.best_step = validation.bound, step
        return True
