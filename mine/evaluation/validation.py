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
    doubt: float  # 1 / the effective number of negatives: about the variance that they add, and twice the overshoot


def validate(critic: Critic, scorer: Scorer, rows: Sequence[np.ndarray]) -> list[Verdict]:
    by_fold: list[list[Verdict]] = [[] for _ in rows]
    for panel in scorer.panels(critic, [own[:MAX_ROWS] for own in rows], PANEL_ROWS):
        by_fold[panel.fold].append(_judge(panel))
    return [Verdict(*np.mean(verdicts, axis=0).tolist()) for verdicts in by_fold]


def _judge(panel: Panel) -> Verdict:
    """Scores are limited much as the final ones will be, so that one wild pair cannot decide."""
    scores = panel.scores.sub_(panel.scores.diagonal().max()).clamp_(-SPAN, 0)
    positives = scores.diagonal().clone()
    ratios = scores.exp_()
    ratios.diagonal().mul_(panel.own_weight)
    typical = positives.mean().exp()
    total, squares = ratios.sum() + typical, torch.linalg.vector_norm(ratios).square() + typical**2
    log_partition = total.log() - math.log(len(scores) * (len(scores) - 1 + panel.own_weight) + 1)
    bound, share = torch.stack([(positives - log_partition).clamp(min=FLOOR).mean(), squares / total**2]).tolist()
    return Verdict(bound, share)
