"""The signal that early stopping follows: each fold's bound on its validation rows."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from mine.data.splits import Fold
from mine.estimators.critic.preprocessing.canonical import FLOOR
from mine.estimators.critic.scoring import Scorer
from mine.estimators.limits import CHOICE_ROWS
from mine.nn.correction import SPAN
from mine.nn.critics import Critic
from mine.statistics.blocks import ScoreBlock
from mine.statistics.bound import held_out_bounds
from mine.statistics.inference import StandardError
from mine.training.stopping import ValidationBound


def validation_blocks(scorer: Scorer, folds: Sequence[Fold], critic: Critic) -> Iterator[ScoreBlock]:
    return scorer.with_about(CHOICE_ROWS / 4).blocks(critic, [fold.validation[:CHOICE_ROWS] for fold in folds])


def validate(scorer: Scorer, folds: Sequence[Fold], critic: Critic) -> list[ValidationBound]:
    blocks = list(validation_blocks(scorer, folds, critic))
    tops: dict[int, Tensor] = {}
    for block in blocks:  # limited much as the final scores will be, so that one wild pair cannot decide
        top = tops.setdefault(block.fold, block.scores.diagonal().max())
        block.scores.sub_(top).clamp_(-SPAN, 0)
    bounds = []
    for fold in held_out_bounds(blocks):
        pointwise, variance = fold.pointwise.clip(min=FLOOR), 1 / fold.effective_negatives
        if scorer.blocking.has_dependent_rows:  # a thousand rows of ten subjects are easily lucky
            together, apart = (
                StandardError(pointwise, unit).error for unit in (scorer.blocking.units[fold.rows], fold.rows)
            )
            variance += max(0.0, together**2 - apart**2)
        bounds.append(ValidationBound(float(np.mean(pointwise)), variance))
    return bounds
