"""Early stopping for one fold.

Each fold decides alone, because the other folds' validation rows are among its test rows.
"""

import math
from dataclasses import dataclass

from mine.evaluation.validation import Verdict

PROGRESS = 0.003  # nats that count as progress
RELATIVE_PROGRESS = 0.004  # or this share of the bound, if that is more
GRACE = 0.25  # patience grows by this share of the steps taken, since late gains come slowly
CATCH_UP = 1.5  # times the patience: the steps that a network has to draw level with its start
COLLAPSE = 1.0  # nats lost on validation rows, or half the bound if that is more


@dataclass
class Stopping:
    patience: int
    luck: float  # nats by which a network must beat its start. The best of many tries is ahead by chance alone
    best: float = -math.inf
    best_step: int = 0
    milestone: float = -math.inf
    milestone_step: int = 0
    is_done: bool = False

    def is_new_best(self, step: int, verdict: Verdict) -> bool:
        """Takes in the verdict after `step` steps."""
        if self.is_done:
            return False
        progress = max(PROGRESS, RELATIVE_PROGRESS * verdict.bound)
        # The start sets no milestone: a network that is still catching up with it is making progress.
        if step and verdict.bound > self.milestone + progress + verdict.doubt:
            self.milestone, self.milestone_step = verdict.bound, step
        # A network that has learned its rows by heart never recovers, and goes on to explode.
        has_collapsed = verdict.bound < self.milestone - max(COLLAPSE, self.milestone / 2)
        patience = self.patience / 8 if has_collapsed else self.patience
        is_stalled = step - self.milestone_step >= patience + GRACE * self.milestone_step
        is_behind = not self.best_step and verdict.bound < self.best - progress
        self.is_done = is_stalled or (is_behind and step >= CATCH_UP * self.patience)
        margin = verdict.doubt if self.best_step else self.luck + math.sqrt(verdict.doubt)
        if not verdict.bound > self.best + margin:
            return False
        self.best, self.best_step = verdict.bound, step
        return True
