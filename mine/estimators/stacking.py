"""Validation rows weigh the models' scores into one critic. Any such sum is a critic, so the bound stays a bound.

    T = clip(b + Σₖ ψₖ(Tₖ)),    ψₖ piecewise linear, with slopes w ≥ 0

The slopes maximise mean T over true pairs - mean exp T over mismatched ones, which is the bound's tangent and
concave but for the clip. That one fit chooses among the models, blends them, cools one that is too sure, mends a
wrong profile, and falls back on the constant critic. On few independent rows the slopes stay near each model's
share of the evidence. A new model is one more term.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from torch import Tensor

from mine.data.variables import effective_count
from mine.statistics.blocks import Blocking, ScoreBlock, to_host
from mine.statistics.inference import StandardError

KNOTS = (0.1, 0.5, 0.9)  # quantiles of a model's scores of true pairs
SLOPE_SPREAD = 0.3  # the standard deviation of a slope, before the validation rows are seen
MAX_SHARE = 0.5  # of the partition sum, that any one mismatched pair may add
NEGATIVES = 2**14  # that the fit sees: so many of the highest, and as many of the rest


@dataclass(frozen=True)
class Link:
    """ψ, in nats: 0 at the first knot, and flat beyond the last."""

    knots: tuple[float, ...]
    slopes: tuple[float, ...]  # below each knot

    def __call__(self, scores: Tensor) -> Tensor:
        total = (scores.clamp(max=self.knots[0]) - self.knots[0]).mul_(self.slopes[0])
        for low, high, slope in zip(self.knots, self.knots[1:], self.slopes[1:], strict=False):
            total.add_(scores.clamp(low, high).sub_(low), alpha=slope)
        return total

    @property
    def weight(self) -> float:
        return float(np.mean(self.slopes))


@dataclass(frozen=True)
class Stack:
    links: tuple[Link, ...]
    offset: float  # b
    low: float
    high: float

    def __call__(self, scores: Sequence[Tensor]) -> Tensor:
        """From each model's scores, of any one shape."""
        total = self.links[0](scores[0])
        for link, more in zip(self.links[1:], scores[1:], strict=True):
            total += link(more)
        return total.add_(self.offset).clamp_(self.low, self.high)

    def less(self, nats: float) -> "Stack":
        return Stack(self.links, self.offset - nats, self.low - nats, self.high - nats)


class _Pairs(NamedTuple):
    """The validation rows' scores, with a column for each model, or for each of its slopes."""

    true: np.ndarray  # (n, K)
    mismatched: np.ndarray  # (m, K), a sample
    shares: np.ndarray  # (m,): of all mismatched pairs, that each stands for
    negatives: float  # how many of those there are


def fit_stack(
    models: Sequence[Sequence[ScoreBlock]], blocking: Blocking, training_rows: int, negatives: float
) -> Stack:
    """`models` hold each one's scores of the same validation blocks. The test rows will make so many `negatives`."""
    scores, low = _sample(models), -math.log(training_rows)  # no true pair is rarer than one in the training rows
    if not np.isfinite(scores.true[:, 0]).all():  # the pipeline refuses to report it
        return Stack((Link((math.nan,), (1.0,)),) * len(models), 0.0, low, 0.0)
    knots = np.vstack([np.quantile(scores.true, KNOTS, axis=0), scores.true.max(0) + 1]).T
    pieces = scores._replace(true=_pieces(scores.true, knots), mismatched=_pieces(scores.mismatched, knots))
    limits = low, math.log(MAX_SHARE * scores.negatives)

    # Each model alone, beside the constant critic, whose bound is 0.
    alone = np.eye(len(models)).repeat(knots.shape[1], 1)
    starts = [np.r_[slopes, _offset(pieces, slopes)] for slopes in alone]
    bounds = [_tangent(start, pieces, limits)[0] for start in starts]
    held = np.concatenate([block.rows for block in models[0]])
    unit, original = blocking.units[held], blocking.originals(held)
    each = [np.clip(pieces.true @ start[:-1] + start[-1], *limits) for start in starts]
    together, apart = (np.array([StandardError(true, of).reach for true in each]) for of in (unit, original))
    luck = np.sqrt(np.maximum(together**2 - apart**2, 0))  # that few subjects, or few stretches of time, add
    # The evidence is that of the independent rows or, for a high bound, of the few negatives that carry its sum.
    design_effect = 1 + np.square(luck / (apart + 1e-12)).max()
    rows = 1 / (
        design_effect / effective_count(np.bincount(original))
        + np.exp(each[np.argmax(bounds)]).mean() / scores.negatives
    )
    expected = softmax(rows * np.r_[bounds - luck, 0.0])[:-1] @ alone

    scale = np.r_[1 / np.maximum(pieces.true.std(0), 1), 1.0]  # a model may be too sure by any factor

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _tangent(scale * scaled, pieces, limits)
        away = np.r_[scale[:-1] * scaled[:-1] - expected, 0.0] / (SLOPE_SPREAD * math.sqrt(rows))
        return away @ away / 2 - value, scale * (away / (SLOPE_SPREAD * math.sqrt(rows)) - gradient)

    first = np.r_[expected, _offset(pieces, expected)] / scale
    ranges = [(0, None)] * len(expected) + [(None, None)]
    *slopes, offset = scale * minimize(loss, first, jac=True, bounds=ranges, method="L-BFGS-B", tol=1e-6).x
    links = map(Link, map(tuple, knots.tolist()), map(tuple, np.reshape(slopes, knots.shape).tolist()))
    floor = _floor(pieces.true @ slopes + offset, pieces.mismatched @ slopes + offset, pieces.shares, low)
    return Stack(tuple(links), float(offset), floor, math.log(MAX_SHARE * negatives))


def _floor(true: np.ndarray, mismatched: np.ndarray, shares: np.ndarray, lowest: float) -> float:
    """The best clip from below for these scores, from `lowest` to 0. It rises where some true pairs are outliers."""
    floors = np.linspace(lowest, 0, 16)[:, None]
    tangents = np.maximum(true, floors).mean(1) - np.exp(np.maximum(mismatched.clip(max=0), floors)) @ shares
    return float(floors[tangents.argmax(), 0])


def _tangent(parameters: np.ndarray, pieces: _Pairs, limits: tuple[float, float]) -> tuple[float, np.ndarray]:
    """mean T - mean exp T + 1, in nats, and its gradient by the slopes and the offset."""
    true, mismatched = (side @ parameters[:-1] + parameters[-1] for side in pieces[:2])
    kept, others = true.clip(*limits), mismatched.clip(*limits)
    ratios = pieces.shares * np.exp(others)
    rises, falls = (kept == true) / len(true), ratios * (others == mismatched)
    gradient = np.r_[rises @ pieces.true - falls @ pieces.mismatched, rises.sum() - falls.sum()]
    return float(kept.mean() - ratios.sum() + 1), gradient


def _offset(pieces: _Pairs, slopes: np.ndarray) -> float:
    """-ln Z, with one typical true pair in the sum, as in the reported bound."""
    log_mean = logsumexp(pieces.mismatched @ slopes, b=pieces.shares)
    return -float(np.logaddexp(log_mean, np.median(pieces.true @ slopes) - math.log(pieces.negatives)))


def _pieces(scores: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(n, K) and (K, P) -> (n, K × P): what each slope multiplies."""
    lows = np.hstack([np.full((len(knots), 1), -np.inf), knots[:, :-1]])
    return (scores[:, :, None].clip(lows, knots) - np.hstack([knots[:, :1], knots[:, :-1]])).reshape(len(scores), -1)


def _sample(models: Sequence[Sequence[ScoreBlock]]) -> _Pairs:
    """The highest mismatched pairs carry the partition sum, so all of those are kept, and of the rest a sample."""
    parts: list[Tensor] = []
    for blocks in zip(*models, strict=True):
        scores, weights = torch.stack([block.scores.flatten() for block in blocks]), blocks[0].weights().flatten()
        count = min(len(weights), NEGATIVES // len(models[0]))
        highest = scores.topk(count, sorted=False).indices.flatten()
        repeats = torch.zeros_like(weights).index_add_(0, highest, weights.new_ones(len(highest)))  # among the models
        spread = torch.from_numpy(np.random.default_rng(0).integers(len(weights), size=count)).to(scores.device)
        rest = weights.index_fill(0, highest, 0.0)
        shares = torch.cat(
            [weights[highest] / repeats[highest], rest[spread] * rest.sum() / rest[spread].sum().clamp(min=1e-9)]
        )
        true = torch.stack([block.scores.diagonal() for block in blocks])
        parts += [true.T, scores[:, torch.cat([highest, spread])].T, shares]
    on_host = to_host(parts)
    of_true, of_others = (np.concatenate(on_host[at::3]).reshape(-1, len(models)) for at in (0, 1))
    counts = np.concatenate(on_host[2::3])
    return _Pairs(of_true, np.nan_to_num(of_others[counts > 0]), counts[counts > 0] / counts.sum(), counts.sum())
