"""The second fit: where it can help, and how it differs from the first. nn/correction.py has its network."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.stats import jarque_bera

from mine.data.splits import Fold
from mine.data.variables import effective_count
from mine.estimators.critic.architecture import with_correction
from mine.estimators.critic.scoring import Scorer
from mine.estimators.limits import CHOICE_ROWS
from mine.health import summaries
from mine.nn.critics import Critic
from mine.statistics.warnings import FEW_ROWS, MAX_RESOLVED, SLIGHT, STILL_RISING
from mine.storage.critic import Architecture
from mine.training.fit import Trained

if TYPE_CHECKING:
    from mine.estimators.critic import method

NEGATIVES = 2  # a row, in training
SCORED_NEGATIVES = 8  # a row, times exp(bound): about so many then score as high as the true pair


def wanted(architecture: Architecture, first: Trained, scorer: Scorer, folds: Sequence[Fold]) -> list[bool]:
    """For each fold. A classifier needs no correction, and on few rows one only overfits.

    Under a slight bound there is no bump to shape, and over a high one a batch has no near negatives. Nor is anything
    left where the Gaussian critic was not improved on, and its noise is Gaussian.
    """
    rows = min(effective_count(np.bincount(scorer.blocking.originals(fold.train))) for fold in folds)
    if not architecture.correction or architecture.classes or rows < FEW_ROWS:
        return [False] * len(folds)
    u, v = (side[..., 0] for side in _embedded(first.critic, scorer, folds))
    noise = (u / u.std(1, keepdim=True) - v / v.std(1, keepdim=True)).cpu().numpy()
    is_shaped = ~(jarque_bera(noise, axis=1).pvalue > 1 / noise.shape[1])
    has_gained = first.gains > STILL_RISING
    return [
        bool(is_left and SLIGHT / 2 < bound < MAX_RESOLVED)
        for is_left, bound in zip(is_shaped | has_gained, first.bounds, strict=True)
    ]


def begin(architecture: Architecture, frozen: Critic, scorer: Scorer, folds: Sequence[Fold]) -> Critic:
    """The frozen critic under a correction of 0."""
    critic = with_correction(architecture, frozen).to(scorer.x.device)
    critic.standardise(*_embedded(frozen, scorer, folds))
    return critic


def schedule(first: "method.Critic") -> "method.Critic":
    """So small a network learns quickly, or not at all. Its negatives weigh alike, and need no moving average."""
    bound = {"bound": "dv", "alpha": type(first).alpha, "clip": type(first).clip, "negatives": NEGATIVES}
    steps = {"max_steps": -(-first.max_steps // 2), "patience": -(-first.patience // 6)}
    return replace(first, learning_rate=2.5 * first.learning_rate, **bound, **steps)  # type: ignore[arg-type]


def with_fewer_negatives(scorer: Scorer, trained: Trained) -> Scorer:
    """A corrected critic runs once a pair, so it meets no more negatives than its bound calls for."""
    return scorer.with_about(negatives(trained))


def negatives(trained: Trained) -> float:
    return SCORED_NEGATIVES * math.exp(max(trained.bounds))


def joined(first: Trained, second: Trained) -> Trained:
    """Both fits as one. The first critic stays, unless some fold's validation rows prefer its correction."""
    return second._replace(
        critic=second.critic if second.has_improved else first.critic,
        curves=first.curves.followed_by(second.curves),
        recent_gain=max(first.recent_gain, second.recent_gain),
        health=summaries.joined([first.health, second.health]),
        has_improved=first.has_improved or second.has_improved,
        bounds=list(map(max, first.bounds, second.bounds)),
    )


def _embedded(critic: Critic, scorer: Scorer, folds: Sequence[Fold]) -> tuple[torch.Tensor, torch.Tensor]:
    return scorer.embed(critic, np.stack([fold.train[: _rows(folds)] for fold in folds]))


def _rows(folds: Sequence[Fold]) -> int:
    return min(CHOICE_ROWS // 2, *(len(fold.train) for fold in folds))
