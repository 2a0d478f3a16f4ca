"""A last map ψ on a fold's scores. ψ(T) is again a critic, so the bound stays a bound.

Every ψ limits the scores to the range that training rows support. A bent one also mends a critic that orders the pairs
well but has the wrong profile, as a Gaussian one has for uniform or heavy-tailed noise. Training rows shape ψ, and
validation rows choose between straight, bent and constant.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.estimators.critic.scoring import Scorer
from mine.estimators.critic.validation import validation_blocks
from mine.nn.critics import Critic
from mine.statistics.blocks import ScoreBlock, to_host

TRAINING_ROWS = 8192  # enough to see scores as rare as a test fold will
CELLS = 4096  # of the histograms: about a hundredth of a nat each
SPAN = 48.0  # nats below the top of the scores
KNOT_QUANTILES = (0.0, 0.003, 0.01, 0.03, 0.08, 0.2, 0.4, 0.6, 0.8, 0.95)
KNOTS_BELOW = (3.0, 0.5, 0.1)  # nats under the lowest true pair, to shape a hard edge
MIN_EFFECTIVE_NEGATIVES = 1000  # on fewer, a bent ψ would fit their noise
SLOPES = (1.0, 0.85, 0.7, 0.5, 0.35, 0.2, 0.1)  # for a critic that is too sure
RISK = 0.1  # negatives, in a test fold


@dataclass(frozen=True)
class Calibration:
    """ψ, in nats: linear between `values`, which are evenly spaced from `low` to `high`, and flat beyond."""

    low: float
    high: float
    values: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        values = self.values.to(scores.device)
        position = (scores - self.low).mul_((len(values) - 1) / (self.high - self.low)).clamp_(0, len(values) - 1)
        if len(values) == 2:  # straight, which needs no look-up
            return position.mul_(values[1] - values[0]).add_(values[0])
        cell = position.int().clamp_(max=len(values) - 2)
        start, slope = (table.index_select(0, cell.flatten()).view_as(cell) for table in (values, values.diff()))
        return start.addcmul_(position.sub_(cell), slope)

    def times(self, weight: float) -> "Calibration":
        return Calibration(self.low, self.high, weight * self.values)


CONSTANT = Calibration(0.0, 1.0, torch.zeros(2))


class _Counts(NamedTuple):
    """Histograms of the scores of true and of mismatched pairs, on one grid."""

    true: Tensor
    mismatched: Tensor

    def log_partition(self, values: Tensor) -> Tensor:
        """One typical true pair joins the sum, as it does in the final bound."""
        total = self.mismatched @ values.exp() + self.mean_true(values).exp()
        return (total / (self.mismatched.sum() + 1)).log()

    def mean_true(self, values: Tensor) -> Tensor:
        return self.true @ values / self.true.sum()

    def bound(self, values: Tensor) -> float:
        return float(self.mean_true(values) - self.log_partition(values))


def calibrate(
    critic: Critic, scorer: Scorer, folds: Sequence[Fold], bound: float, may_reshape: bool
) -> list[Calibration]:
    """`bound` is about what the critics reach. The higher it is, the more negatives it takes to see where to cut.

    Unless it `may_reshape` the scores, it only cuts them.
    """
    training = [fold.train[:TRAINING_ROWS] for fold in folds]
    length = min(map(len, training))
    with torch.no_grad():
        positives = critic.score_matched(*scorer.embed(critic, np.stack([rows[:length] for rows in training])))
    positives = positives.cpu().double()
    tops = torch.minimum(positives.amax(1), positives.quantile(0.999, 1) + SPAN / 4).tolist()  # a wild pair is ignored
    seen = _count(scorer.with_about(2 * math.exp(bound)).blocks(critic, training), tops)
    held = _count(validation_blocks(scorer, folds, critic), tops)
    negatives = [len(fold.test) * min(len(fold.test), scorer.blocking.negatives) for fold in folds]
    return [_choose(*own, may_reshape) for own in zip(positives, tops, seen, held, negatives, strict=True)]


def cut_and_scale(blocks: Sequence[ScoreBlock]) -> Calibration:
    """The best straight ψ for these validation rows alone: a slope, and the range beyond which it is flat."""
    positives = np.concatenate(to_host([block.scores.diagonal() for block in blocks]))
    if not np.isfinite(positives).all():
        return CONSTANT
    top = min(positives.max(), np.median(positives) + 2 * SPAN)  # a wild pair is ignored
    span = min(top - positives.min(), 4 * SPAN) + 2 * SPAN
    copies = [block._replace(fold=0, scores=block.scores.clone()) for block in blocks]
    (counts,) = _count(copies, [top], span)
    counts.mismatched[-1] += 1  # the test rows will hold a pair that scores above any of these
    tried = []
    for slope in SLOPES:
        grid = slope * torch.linspace(-span, 0, CELLS, dtype=torch.float64)
        ceiling = _ceiling(grid, counts)
        centre = float(counts.log_partition(grid.clamp(max=ceiling)))
        floor = min(centre, ceiling) - math.log(len(positives))
        ends = torch.tensor([floor - centre, ceiling - centre])
        tried.append(
            (counts.bound(grid.clamp(floor, ceiling)), Calibration(top + floor / slope, top + ceiling / slope, ends))
        )
    return max(tried, key=lambda own: own[0])[1]


def _choose(
    positives: Tensor, top: float, seen: _Counts, held: _Counts, test_negatives: int, may_reshape: bool
) -> Calibration:
    if (seen.mismatched.sum() + held.mismatched.sum()).isnan():
        return Calibration(0.0, 1.0, torch.full((2,), torch.nan))  # the pipeline refuses to report it
    grid = torch.linspace(-SPAN, 0, CELLS, dtype=torch.float64)
    margin = 1 / float(held.true.sum())

    # ψ is fitted as if a few negatives scored at its very top, so that no one test pair can ruin a fold.
    seen.mismatched[-1] += RISK * seen.mismatched.sum() / test_negatives
    ceiling = _ceiling(grid, seen)
    centre = float(seen.log_partition(grid.clamp(max=ceiling)))
    # A true pair that is rarer than any among the training rows may be as rare as one in their number, no rarer.
    floor = max(-SPAN, min(centre, ceiling) - math.log(len(positives)))
    calibration = Calibration(top + floor, top + ceiling, torch.tensor([floor - centre, ceiling - centre]))
    if not may_reshape:
        return calibration
    bound = held.bound(grid.clamp(floor, ceiling))

    ratios = grid.clamp(max=ceiling).exp()
    if (seen.mismatched @ ratios) ** 2 > MIN_EFFECTIVE_NEGATIVES * (seen.mismatched @ ratios**2):
        bent = _bend(grid.clamp(max=ceiling), seen, (positives - top).clamp(max=ceiling)).clamp(min=floor - centre)
        if held.bound(bent) > bound + 0.001 + 3 * margin:
            calibration, bound = Calibration(top - SPAN, top, bent.float()), held.bound(bent)
    return calibration if bound > -margin else CONSTANT


def _ceiling(grid: Tensor, counts: _Counts) -> float:
    """The cut of the scores that gives the best bound."""

    def means(count: Tensor, values: Tensor) -> Tensor:
        share = count / count.sum()
        return (share * values).cumsum(0) + (share.flip(0).cumsum(0).flip(0) - share) * values

    bounds = means(counts.true, grid) - means(counts.mismatched, grid.exp()).log()
    return float(grid[1 + bounds[1:].argmax()])


def _count(blocks: Iterable[ScoreBlock], tops: Sequence[float], span: float = SPAN) -> list[_Counts]:
    """Each fold's histograms, which end at its top. A score that is NaN makes them NaN."""
    half_cell = span / (CELLS - 1) / 2

    def histogram(scores: Tensor) -> Tensor:
        return scores.histc(CELLS, -span - half_cell, half_cell).double()

    counts: dict[int, Tensor] = {}
    for block in blocks:
        scores = block.scores.sub_(tops[block.fold]).clamp_(-span, 0)
        true = histogram(scores.diagonal()) + 0 * scores.sum()
        mismatched = histogram(scores) - (1 - block.own_weight) * true
        counts[block.fold] = counts.get(block.fold, 0) + torch.stack([true, mismatched])
    return [_Counts(*own) for own in torch.stack([counts[fold] for fold in range(len(tops))]).cpu()]


def _bend(grid: Tensor, counts: _Counts, positives: Tensor) -> Tensor:
    """The identity plus a piecewise linear term that maximises the bound, by Newton's method: the bound is concave."""
    quantiles = np.quantile(positives.numpy(), KNOT_QUANTILES)
    knots = np.unique(np.concatenate([quantiles[0] - np.array(KNOTS_BELOW), quantiles, grid[-1:].numpy()]).round(2))
    hats = torch.from_numpy(np.stack([np.interp(grid.numpy(), knots, peak) for peak in np.eye(len(knots))], axis=1))
    differences = torch.eye(len(knots), dtype=torch.float64).diff(dim=0)
    # A weak prior that neighbouring knots move alike. The ridge pins the constant, to which the bound is blind.
    penalty = differences.T @ differences / (4 * len(positives)) + 1e-8 * torch.eye(len(knots))
    heights = hats.new_zeros(len(knots))
    for _ in range(12):
        weights = (counts.mismatched.log() + grid + hats @ heights).softmax(0)
        mean = weights @ hats
        gradient = counts.true @ hats / counts.true.sum() - mean - penalty @ heights
        curvature = hats.T @ (weights[:, None] * hats) - torch.outer(mean, mean) + penalty
        step = torch.linalg.solve(curvature, gradient)
        heights += step / step.abs().max().clamp(min=1)
    bent = grid + hats @ heights
    return bent - counts.log_partition(bent)
