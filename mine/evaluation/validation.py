"""The signal that early stopping follows: each fold's Donsker-Varadhan bound on its validation rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.evaluation.panels import Panel, Scorer, to_host
from mine.nn.critics import Critic
from mine.preprocessing.canonical import FLOOR

MAX_ROWS = 4096
PANEL_ROWS = 1024
SPAN = 40.0  # nats below the best true pair. Lower scores are raised to it, which keeps exp clear of denormals


class Verdict(NamedTuple):
    bound: float  # nats
    doubt: float  # nats², the variance that few negatives and dependent rows add. It is about twice the overshoot


def validate(critic: Critic, scorer: Scorer, rows: Sequence[np.ndarray]) -> list[Verdict]:
    panels = scorer.panels(critic, [own[:MAX_ROWS] for own in rows], PANEL_ROWS)
    folds, dealt, judged = zip(*((panel.fold, panel.rows, _judge(panel)) for panel in panels), strict=True)
    by_fold: list[list[Verdict]] = [[] for _ in rows]
    for fold, own, values in zip(folds, dealt, to_host(judged), strict=True):
        bound, doubt, pointwise = values[0], values[1], values[2:]
        if scorer.units is not None:
            doubt += _clustering(pointwise - bound, scorer.units[own])
        by_fold[fold].append(Verdict(bound, doubt))
    return [Verdict(*np.mean(verdicts, axis=0).tolist()) for verdicts in by_fold]


def _judge(panel: Panel) -> Tensor:
    """The bound, 1 / the effective number of negatives, then each row's term of the bound.

    Scores are limited much as the final ones will be, so that one wild pair cannot decide.
    """
    scores = panel.scores.sub_(panel.scores.diagonal().max()).clamp_(-SPAN, 0)
    positives = scores.diagonal().clone()
    ratios = scores.exp_()
    ratios.diagonal().mul_(panel.own_weight)
    typical = positives.mean().exp()
    total, squares = ratios.sum() + typical, torch.linalg.vector_norm(ratios).square() + typical**2
    log_partition = total.log() - math.log(len(scores) * (len(scores) - 1 + panel.own_weight) + 1)
    pointwise = (positives - log_partition).clamp(min=FLOOR)
    return torch.cat([torch.stack([pointwise.mean(), squares / total**2]), pointwise])


def _clustering(deviations: np.ndarray, units: np.ndarray) -> float:
    """The variance of a mean, beyond that of independent rows. A thousand rows of ten subjects are easily lucky."""
    sums = np.bincount(np.unique(units, return_inverse=True)[1], deviations)
    return max(0.0, float(sums @ sums - deviations @ deviations)) / len(deviations) ** 2
