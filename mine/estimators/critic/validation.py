"""The signal that early stopping follows: each fold's Donsker-Varadhan bound on its validation rows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.estimators.critic.preprocessing.canonical import FLOOR
from mine.estimators.critic.scoring import Scorer
from mine.nn.critics import Critic
from mine.statistics.blocks import ScoreBlock, to_host
from mine.training.stopping import MAX_VALIDATION_ROWS, ValidationBound

BLOCK_ROWS = 1024
SPAN = 40.0  # nats below the best true pair. Lower scores are raised to it, which keeps exp clear of denormals


def validation_blocks(scorer: Scorer, folds: Sequence[Fold], critic: Critic) -> Iterator[ScoreBlock]:
    return scorer.blocks(critic, [fold.validation[:MAX_VALIDATION_ROWS] for fold in folds], BLOCK_ROWS)


def validate(scorer: Scorer, folds: Sequence[Fold], critic: Critic) -> list[ValidationBound]:
    blocks = validation_blocks(scorer, folds, critic)
    owners, dealt, judged = zip(*((block.fold, block.rows, _judge(block)) for block in blocks), strict=True)
    by_fold: list[list[tuple[float, float]]] = [[] for _ in folds]
    for fold, rows, values in zip(owners, dealt, to_host(judged), strict=True):
        bound, variance, pointwise = values[0], values[1], values[2:]
        if (units := scorer.blocking.units) is not None:
            variance += _clustering(pointwise - bound, units[rows])
        by_fold[fold].append((bound, variance))
    return [ValidationBound(*np.mean(own, axis=0).tolist()) for own in by_fold]


def _judge(block: ScoreBlock) -> Tensor:
    """The bound, 1 / the effective number of negatives, then each row's term of the bound.

    Scores are limited much as the final ones will be, so that one wild pair cannot decide.
    """
    scores = block.scores.sub_(block.scores.diagonal().max()).clamp_(-SPAN, 0)
    positives = scores.diagonal().clone()
    ratios = scores.exp_()
    ratios.diagonal().mul_(block.own_weight)
    typical = positives.mean().exp()
    total, squares = ratios.sum() + typical, torch.linalg.vector_norm(ratios).square() + typical**2
    log_partition = total.log() - math.log(len(scores) * (len(scores) - 1 + block.own_weight) + 1)
    pointwise = (positives - log_partition).clamp(min=FLOOR)
    return torch.cat([torch.stack([pointwise.mean(), squares / total**2]), pointwise])


def _clustering(deviations: np.ndarray, units: np.ndarray) -> float:
    """The variance of a mean, beyond that of independent rows. A thousand rows of ten subjects are easily lucky."""
    sums = np.bincount(np.unique(units, return_inverse=True)[1], deviations)
    return max(0.0, float(sums @ sums - deviations @ deviations)) / len(deviations) ** 2
