"""The signal that early stopping follows: each fold's Donsker-Varadhan bound on its validation rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mine.evaluation.panels import Panel, Scorer
from mine.nn.critics import Critic
from mine.preprocessing.canonical import FLOOR

MAX_ROWS = 4096
PANEL_ROWS = 1024
SPAN = 40.0  # nats below the best true pair. Lower scores are raised to it, which keeps exp clear of denormals


class Verdict(NamedTuple):
    bound: float  # nats
    doubt: float  # nats², the variance that few negatives and dependent rows add. It is about twice the overshoot


def validate(critic: Critic, scorer: Scorer, rows: Sequence[np.ndarray]) -> list[Verdict]:
    by_fold: list[list[Verdict]] = [[] for _ in rows]
    for panel in scorer.panels(critic, [own[:MAX_ROWS] for own in rows], PANEL_ROWS):
        by_fold[panel.fold].append(_judge(panel, scorer.units))
    return [Verdict(*np.mean(verdicts, axis=0).tolist()) for verdicts in by_fold]


def _judge(panel: Panel, units: np.ndarray | None) -> Verdict:
    """Scores are limited much as the final ones will be, so that one wild pair cannot decide."""
    scores = panel.scores.sub_(panel.scores.diagonal().max()).clamp_(-SPAN, 0)
    positives = scores.diagonal().clone()
    ratios = scores.exp_()
    ratios.diagonal().mul_(panel.own_weight)
    typical = positives.mean().exp()
    total, squares = ratios.sum() + typical, torch.linalg.vector_norm(ratios).square() + typical**2
    log_partition = total.log() - math.log(len(scores) * (len(scores) - 1 + panel.own_weight) + 1)
    pointwise = (positives - log_partition).clamp(min=FLOOR)
    bound, doubt = torch.stack([pointwise.mean(), squares / total**2]).tolist()  # 1 / the effective number of negatives
    if units is not None:
        doubt += _clustering(pointwise.cpu().numpy() - bound, units[panel.rows])
    return Verdict(bound, doubt)


def _clustering(deviations: np.ndarray, units: np.ndarray) -> float:
    """The variance of a mean, beyond that of independent rows. A thousand rows of ten subjects are easily lucky."""
    sums = np.bincount(np.unique(units, return_inverse=True)[1], deviations)
    return max(0.0, float(sums @ sums - deviations @ deviations)) / len(deviations) ** 2
