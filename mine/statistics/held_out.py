"""The reported bound: Donsker-Varadhan on each fold's test rows, with one partition sum over all of their negatives.

    Î = mean Tᵢᵢ - ln Z,    Z = (Σ wᵢⱼ exp Tᵢⱼ + exp mean Tᵢᵢ) / (Σ wᵢⱼ + 1)

The weight w is 1 for independent rows i and j. One typical true pair joins the sum, so Î cannot exceed the log of the
number of negatives, which is all that they can certify.

Scores that are log ratios of normalised densities already have Z = 1, and no ceiling. Only a larger Z is then taken
from them, which shows that they claim too much.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Pairs
from mine.statistics.blocks import Blocking, Score, ScoreBlock, to_host

MIN_UNITS = 8  # independent stretches in a fold, below which leaving out their inner pairs would inflate the bound
SEEN_TESTED, SEEN_UNTESTED, SEEN_BLOCK = 768, 4096, 64  # training rows of a fold that are scored, and at a time


class FoldScores(NamedTuple):
    rows: np.ndarray  # (n,)
    pointwise: np.ndarray  # (n,) nats; their mean is the fold's bound
    influence: np.ndarray  # (n,): to first order, the bound's error is the mean of these less their expectation
    mismatched: np.ndarray  # (n,): the score of each x with one other row's y, on the scale of `pointwise`
    shifts: list[np.ndarray]  # for each block, the sum of the scores when y is rotated by 0, 1, 2... rows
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
    score: Score, blocking: Blocking, pairs: Pairs, tests: Sequence[np.ndarray], is_bound: bool = True
) -> list[FoldScores]:
    """`tests` are each fold's test rows."""
    neighbours = [_neighbours(pairs, test) for test in tests]
    sums: list[list[_Sums]] = [[] for _ in tests]
    for block in blocking.blocks(score, tests):
        sums[block.fold].append(_sum_block(block, neighbours[block.fold]))
    return [_pool(own, is_bound) for own in sums]


def score_seen(
    score: Score, trains: Sequence[np.ndarray], folds: Sequence[FoldScores], is_tested: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Some training rows of each fold, and their scores on the scale of that fold's `pointwise`.

    `is_tested` (N,) marks the test rows of all splits. A few of those show what training on a row adds to its score.
    """
    rng = np.random.default_rng(0)
    shuffled = [rng.permutation(own) for own in trains]
    chosen = [np.r_[own[is_tested[own]][:SEEN_TESTED], own[~is_tested[own]][:SEEN_UNTESTED]] for own in shuffled]
    rows = np.stack([own[: min(map(len, chosen))] for own in chosen])
    parts = np.array_split(rows, -(-rows.shape[1] // SEEN_BLOCK), 1)
    scores = torch.cat([torch.as_tensor(score(part)).diagonal(dim1=1, dim2=2) for part in parts], 1)
    return rows.ravel(), (scores.cpu().numpy() - [[fold.log_partition] for fold in folds]).ravel()


def by_row(folds: Sequence[FoldScores], name: str) -> np.ndarray:
    """One of the folds' arrays, for all rows in their first order."""
    order = np.concatenate([fold.rows for fold in folds]).argsort()
    return np.concatenate([getattr(fold, name) for fold in folds])[order]


def zero_scores(rows: np.ndarray) -> FoldScores:
    """A constant tells nothing: every pair scores exactly 0."""
    zeros = np.zeros(len(rows))
    return FoldScores(rows, zeros, zeros, zeros, [zeros], log_partition=0.0, effective_negatives=np.inf)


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


def _weigh(ratios: Tensor, block: ScoreBlock, neighbours: _Neighbours | None) -> Tensor:
    """Multiplies the ratios (n, n) by w, in place, and returns each row's Σ w."""
    if neighbours is None or block.own_weight:
        ratios.diagonal().mul_(block.own_weight)
        return ratios.new_full((len(ratios),), len(ratios) - 1 + block.own_weight)
    places = torch.from_numpy(neighbours.places[block.rows]).to(ratios.device)
    far = (places[:, None] > places + neighbours.reach) | (places[:, None] < places - neighbours.reach)
    ratios.mul_(far)
    return far.sum(1)


def _sum_block(block: ScoreBlock, neighbours: _Neighbours | None) -> _Sums:
    scores, count = block.scores.contiguous(), len(block.rows)
    rotated = torch.cat([scores, scores], 1).as_strided((count, count), (2 * count + 1, 1))  # [i, s] = T(xᵢ, yᵢ₊ₛ)
    ratios = scores.exp_()
    weight = _weigh(ratios, block, neighbours)
    mass = (ratios.sum(0) + ratios.sum(1)) / 2
    squares = torch.linalg.vector_norm(ratios, dim=1).double().square().sum()
    parts = (rotated[:, 0], rotated[:, count // 2], mass, weight, rotated.sum(0), squares)
    return _Sums(block.rows, *to_host(parts))


def _pool(blocks: list[_Sums], is_bound: bool) -> FoldScores:
    rows, true, mismatched, mass, weight = (np.concatenate(parts) for parts in list(zip(*blocks, strict=True))[:5])
    typical = np.exp(true.mean()) if is_bound else 1.0
    total, count = mass.sum() + typical, weight.sum() + 1
    if not is_bound and total < count:
        total, mass = count, weight
    log_partition = float(np.log(total / count))
    pointwise = true - log_partition
    # A row enters the partition sum twice, by its x and by its y.
    influence = pointwise - 2 * len(rows) * (mass / total - weight / count)
    effective = total**2 / (sum(block.squares[0] for block in blocks) + typical**2)
    shifts = [block.shifts for block in blocks]
    return FoldScores(rows, pointwise, influence, mismatched - log_partition, shifts, log_partition, float(effective))
