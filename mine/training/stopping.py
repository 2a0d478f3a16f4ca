"""Early stopping for one fold.

Each fold decides alone, because the other folds' validation rows are among its test rows.
"""

import math
from dataclasses import dataclass

from mine.evaluation.validation import Verdict

PROGRESS = 0.003  # nats that count as progress
GRACE = 0.25  # patience grows by this share of the steps taken, since late gains come slowly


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
        # The start sets no milestone: a network that is still catching up with it is making progress.
        if step and verdict.bound > self.milestone + PROGRESS + verdict.doubt:
            self.milestone, self.milestone_step = verdict.bound, step
        self.is_done = step - self.milestone_step >= self.patience + GRACE * self.milestone_step
        margin = verdict.doubt if self.best_step else self.luck + math.sqrt(verdict.doubt)
        if not verdict.bound > self.best + margin:
            return False
        self.best, self.best_step = verdict.bound, step
        return True
