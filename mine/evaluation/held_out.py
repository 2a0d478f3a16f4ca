"""The reported bound: Donsker-Varadhan on each fold's test rows, with one partition sum over all of their negatives.

    Î = mean Tᵢᵢ - ln Z,    Z = (Σ wᵢⱼ exp Tᵢⱼ + exp mean Tᵢᵢ) / (Σ wᵢⱼ + 1)

The weight w is 1 for independent rows i and j. One typical true pair joins the sum, so Î cannot exceed the log of the
number of negatives, which is all that they can certify.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Pairs
from mine.evaluation.calibration import Link
from mine.evaluation.panels import Panel, Scorer, to_host
from mine.nn.critics import Critic

MIN_UNITS = 8  # independent stretches in a fold, below which leaving out their inner pairs would inflate the bound


class FoldScores(NamedTuple):
    rows: np.ndarray  # (n,)
    pointwise: np.ndarray  # (n,) nats; their mean is the fold's bound
    influence: np.ndarray  # (n,): to first order, the bound's error is the mean of these less their expectation
    mismatched: np.ndarray  # (n,): the score of each x with one other row's y, on the scale of `pointwise`
    shifts: list[np.ndarray]  # for each panel, the sum of the scores when y is rotated by 0, 1, 2... rows
    log_partition: float
    effective_negatives: float


class _Sums(NamedTuple):
    rows: np.ndarray
    true: np.ndarray
    mismatched: np.ndarray
    mass: np.ndarray  # Σ w exp T over the pairs that each row is in, halved
    weight: np.ndarray  # Σ w, likewise
    shifts: np.ndarray
    squares: np.ndarray  # (1,): Σ (w exp T)²


def score_held_out(
    critic: Critic,
    links: Sequence[Link],
    scorer: Scorer,
    pairs: Pairs,
    folds: Sequence[Fold],
    ensemble: int,
    check_stop: Callable[[], None],
) -> list[FoldScores]:
    """`links` and `folds` have an entry for each member of each fold's ensemble, and the answer one for each fold."""
    neighbours = [_neighbours(pairs, fold.test) for fold in folds[::ensemble]]
    sums: list[list[_Sums]] = [[] for _ in neighbours]
    panels = scorer.panels(critic, [fold.test for fold in folds])
    for first in panels:
        check_stop()
        # The bound is concave in T, so the members' mean scores at least as well as they do on average.
        scores = links[first.fold](first.scores)
        for other in islice(panels, ensemble - 1):
            scores += links[other.fold](other.scores)
        fold = first.fold // ensemble
        sums[fold].append(_sum_panel(first._replace(scores=scores.div_(ensemble)), neighbours[fold]))
    return [_pool(own) for own in sums]


class _Neighbours(NamedTuple):
    """Rows whose places are within `reach` depend on each other, so their pair is no negative."""

    places: np.ndarray  # (N,)
    reach: int


def _neighbours(pairs: Pairs, test: np.ndarray) -> _Neighbours | None:
    if pairs.groups is not None:
        return _Neighbours(pairs.groups, 0) if len(np.unique(pairs.groups[test])) >= MIN_UNITS else None
    if pairs.time_gap and len(test) >= 2 * MIN_UNITS * pairs.time_gap:
        return _Neighbours(np.arange(len(pairs)), pairs.time_gap)
    return None


def _weigh(ratios: Tensor, panel: Panel, neighbours: _Neighbours | None) -> Tensor:
    """Multiplies the ratios (n, n) by w, in place, and returns each row's Σ w."""
    if neighbours is None or panel.own_weight:
        ratios.diagonal().mul_(panel.own_weight)
        return ratios.new_full((len(ratios),), len(ratios) - 1 + panel.own_weight)
    places = torch.from_numpy(neighbours.places[panel.rows]).to(ratios.device)
    far = (places[:, None] > places + neighbours.reach) | (places[:, None] < places - neighbours.reach)
    ratios.mul_(far)
    return far.sum(1)


def _sum_panel(panel: Panel, neighbours: _Neighbours | None) -> _Sums:
    scores, count = panel.scores, len(panel.rows)
    rotated = torch.cat([scores, scores], 1).as_strided((count, count), (2 * count + 1, 1))  # [i, s] = T(xᵢ, yᵢ₊ₛ)
    ratios = scores.exp_()
    weight = _weigh(ratios, panel, neighbours)
    mass = (ratios.sum(0) + ratios.sum(1)) / 2
    squares = torch.linalg.vector_norm(ratios, dim=1).double().square().sum()
    parts = (rotated[:, 0], rotated[:, count // 2], mass, weight, rotated.sum(0), squares)
    return _Sums(panel.rows, *to_host(parts))


def _pool(panels: list[_Sums]) -> FoldScores:
    rows, true, mismatched, mass, weight = (np.concatenate(parts) for parts in list(zip(*panels, strict=True))[:5])
    typical = np.exp(true.mean())
    total, count = mass.sum() + typical, weight.sum() + 1
    log_partition = float(np.log(total / count))
    pointwise = true - log_partition
    # A row enters the partition sum twice, by its x and by its y.
    influence = pointwise - 2 * len(rows) * (mass / total - weight / count)
    effective = total**2 / (sum(panel.squares[0] for panel in panels) + typical**2)
    shifts = [panel.shifts for panel in panels]
    return FoldScores(rows, pointwise, influence, mismatched - log_partition, shifts, log_partition, float(effective))
