"""The second fit: where it can help, and how it differs from the first. nn/correction.py has its network."""

import math
from collections.abc import Sequence

import numpy as np

from mine.config.settings import PlainBound, TrainingSettings
from mine.data.splits import Fold
from mine.estimators.critic.architecture import with_correction
from mine.estimators.critic.scoring import Scorer
from mine.health import summaries
from mine.nn.critics import Critic
from mine.storage.critic import Architecture
from mine.training.fit import Trained

MIN_ROWS = 500  # for training. On fewer, the correction only overfits
MAX_ROWS = 2048  # for standardising its inputs
MIN_BOUND, MAX_BOUND = 0.05, 5.5  # nats. Below there is no bump to shape, and above a batch has no near negatives
BOUND = PlainBound(name="dv")  # the drawn negatives weigh about the same, so they need no moving average
NEGATIVES = 2  # a row, in training
SCORED_NEGATIVES = 8  # a row, times exp(bound): about so many then score as high as the true pair


def wanted(architecture: Architecture, bounds: Sequence[float], folds: Sequence[Fold]) -> list[bool]:
    """For each copy. Against a label there is nothing to correct: the critic is a classifier already."""
    can_help = bool(architecture.correction) and not architecture.classes and _rows(folds) >= MIN_ROWS
    return [can_help and MIN_BOUND < bound < MAX_BOUND for bound in bounds]


def begin(architecture: Architecture, frozen: Critic, scorer: Scorer, folds: Sequence[Fold]) -> Critic:
    """The frozen critic under a correction of 0."""
    critic = with_correction(architecture, frozen).to(scorer.x.device)
    critic.standardise(*scorer.embed(frozen, np.stack([fold.train[: _rows(folds)] for fold in folds])))
    return critic


def schedule(first: TrainingSettings) -> TrainingSettings:
    """So small a network learns quickly, or not at all."""
    own = {
        "negatives": NEGATIVES,
        "learning_rate": 2.5 * first.learning_rate,
        "max_steps": -(-first.max_steps // 2),
        "patience": -(-first.patience // 6),
        "needs_lead": False,  # it starts level, and its first gains can come after one validation
    }
    return first.model_copy(update=own)


def with_fewer_negatives(scorer: Scorer, trained: Trained) -> Scorer:
    """A corrected critic runs once a pair, so it meets no more negatives than its bound calls for."""
    return scorer.with_about(SCORED_NEGATIVES * math.exp(max(trained.bounds)))


def joined(first: Trained, second: Trained) -> Trained:
    """Both fits as one. The first critic stays, unless some copy's validation rows prefer its correction."""
    return second._replace(
        critic=second.critic if second.has_improved else first.critic,
        curves=first.curves.followed_by(second.curves),
        recent_gain=max(first.recent_gain, second.recent_gain),
        health=summaries.joined([first.health, second.health]),
        has_improved=first.has_improved or second.has_improved,
        bounds=list(map(max, first.bounds, second.bounds)),
    )


def _rows(folds: Sequence[Fold]) -> int:
    return min(MAX_ROWS, *(len(fold.train) for fold in folds))
