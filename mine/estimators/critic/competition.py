"""Validation rows choose each copy's critic: the network, a baseline, a blend of the two, or the constant.

Any of them is a critic, so the bound stays a bound. One recipe alone can fail without a sign; several rarely do.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Variable
from mine.errors import Notice
from mine.estimators.critic.baselines import counts, linear_probe, pca_cca
from mine.estimators.critic.baselines.base import Baseline, Candidate
from mine.estimators.critic.calibration import CONSTANT, Calibration, cut_and_scale
from mine.estimators.critic.preprocessing.maps import Preprocessing
from mine.estimators.critic.scoring import Scorer
from mine.estimators.critic.validation import validation_blocks
from mine.nn.critics import Critic
from mine.statistics.blocks import ScoreBlock, to_host
from mine.statistics.inference import StandardError

KINDS = (pca_cca, linear_probe, counts)
SHARES = (0.25, 0.5, 0.75)  # of a baseline in a blend with the network
SUM = (1.0, 1.0)  # the weights for a baseline that sees other columns than the network does
MIN_GAIN = 0.001  # nats that count as better
MIN_EVIDENCE = 1.5  # standard errors by which a challenger must beat the constant, unless a penalty tamed it
RECUT_EVIDENCE = 3.0  # standard errors. The new cut is fitted on the very rows that judge it
MAX_RATIO = 30.0  # nats, of a baseline that is normalised already
SHRINKAGE = (0.8, 0.6, 0.4, 0.2, 0.0)
CAUTION = 2.0  # standard errors of luck that the shrinkage allows for
PROVEN = 10.0  # nats of likelihood by which the start, on the independent training rows, needs no such caution
FAILED_GAP, GAP_ROWS = 2.0, 256  # nats, and the training rows that measure it

_FIT_FAILED = Notice(
    "fit_failed",
    "The network learned its training rows by heart, and no simpler critic found anything either, so a dependence may "
    "have been missed. Use more rows or fewer columns.",
)


@dataclass(frozen=True)
class Choice:
    """T = `network` of the network's score, plus `calibration` of the `baseline`'s. The weights are within them."""

    name: str
    network: Calibration
    baseline: Baseline | None = None
    calibration: Calibration = CONSTANT

    def times(self, factor: float) -> "Choice":
        if not factor:
            return uncontested(CONSTANT)
        return replace(self, network=self.network.times(factor), calibration=self.calibration.times(factor))

    def add_baseline(self, scores: Tensor, x: Variable, y: Variable, rows: np.ndarray) -> Tensor:
        """`scores`, (n, n), are the network's, calibrated."""
        if self.baseline is None:
            return scores
        return scores.add_(self.calibration(self.baseline.score_all(x, y, rows, scores.device)))


class _Judged(NamedTuple):
    choice: Choice
    scores: list[Tensor]  # calibrated, for each validation block
    bound: float  # nats
    error: float  # its standard error
    clustering: float  # the part of that which dependent rows add
    partition_variance: float  # nats², from few negatives. A high bound rests on a handful, and is easily lucky

    @property
    def is_convincing(self) -> bool:
        return self.bound > MIN_EVIDENCE * self.error

    def beats(self, other: "_Judged") -> bool:
        """The other's one unlucky negative must not decide, any more than this one's luck."""
        noise = math.sqrt(max(self.partition_variance, other.partition_variance))
        return self.bound - other.bound > max(min(MIN_GAIN, self.bound / 20), noise)


Judge = Callable[[Choice, list[Tensor]], _Judged]


def uncontested(calibration: Calibration) -> Choice:
    return Choice("constant" if calibration is CONSTANT else "network", calibration)


def compete(
    critic: Critic,
    scorer: Scorer,
    folds: Sequence[Fold],
    calibrations: Sequence[Calibration],
    maps: Preprocessing,
    with_baselines: bool,
) -> tuple[list[Choice], list[Notice]]:
    """Each copy's choice, and a warning if the network failed and nothing else found anything."""
    blocks = list(validation_blocks(scorer, folds, critic))
    by_copy = [[block for block in blocks if block.fold == copy] for copy in range(len(folds))]
    x, y = scorer.x.variable, scorer.y.variable
    winners = []
    for copy, (own, fold) in enumerate(zip(by_copy, folds, strict=True)):
        effect, information = maps.design_effects[copy], -float((1 - maps.correlations[copy] ** 2).log().sum()) / 2
        judge = partial(_judge, own, scorer.blocking.units, effect)
        found = [each for kind in KINDS for each in kind.candidates(x, y, fold)] if with_baselines else []
        best = _choose(own, calibrations[copy], found, scorer, len(fold.train), judge)
        is_proven = information * len(fold.train) / effect > PROVEN
        winners.append(_shrunk(best, judge) if best.clustering and not is_proven else best)
    has_failed = not any(own.is_convincing for own in winners) and _gap(critic, scorer, folds, by_copy) > FAILED_GAP
    return [own.choice for own in winners], [_FIT_FAILED] * has_failed


def _gap(critic: Critic, scorer: Scorer, folds: Sequence[Fold], by_copy: Sequence[Sequence[ScoreBlock]]) -> float:
    """Nats by which the network scores its training pairs above its validation pairs, in the median copy."""
    rows = min(GAP_ROWS, *(len(fold.train) for fold in folds))
    with torch.no_grad():
        seen = critic.score_matched(*scorer.embed(critic, np.stack([fold.train[:rows] for fold in folds])))
    return float((seen.mean(1) - torch.stack([own[0].scores.diagonal().mean() for own in by_copy])).median())


def chosen_scores(critic: Critic, scorer: Scorer, choices: Sequence[Choice], rows: np.ndarray) -> Tensor:
    """(splits, n) indices -> (splits, n, n): the mean over each split's ensemble.

    The bound is concave in T, so the members' mean scores at least as well as they do on average.
    """
    members = len(choices) // len(rows)
    scores = scorer.score_all(critic, rows.repeat(members, 0))
    for copy, choice in enumerate(choices):  # in place, since these are the largest tensors of a run
        split, member = divmod(copy, members)
        own = choice.add_baseline(choice.network(scores[copy]), scorer.x.variable, scorer.y.variable, rows[split])
        scores[split] = own.add_(scores[split]) if member else own
    return scores[: len(rows)].div_(members)


def _choose(
    blocks: Sequence[ScoreBlock],
    calibration: Calibration,
    found: Sequence[Candidate],
    scorer: Scorer,
    rows: int,
    judge: Judge,
) -> _Judged:
    """`rows` is the number of training rows."""
    network = judge(uncontested(calibration), [calibration(block.scores) for block in blocks])
    if not math.isfinite(network.bound):
        return network  # the pipeline refuses to report it
    # An overfitted network scores its training rows far above all others, and a cut that suits those floors the rest.
    recut = cut_and_scale(blocks)
    challenger = judge(Choice("network", recut), [recut(block.scores) for block in blocks])
    if challenger.bound > max(network.bound, 0) + RECUT_EVIDENCE * max(network.error, challenger.error):
        network = challenger

    best, winner = network, None
    for candidate in found:
        trained, x, y = candidate.trained, scorer.x.variable, scorer.y.variable
        own = [block._replace(scores=trained.score_all(x, y, block.rows, scorer.x.device)) for block in blocks]
        cut = _cut(rows) if trained.is_normalised else cut_and_scale(own)
        baseline = judge(Choice(trained.name, CONSTANT, trained, cut), [cut(block.scores) for block in own])
        for blend in _blends(network, baseline, judge):
            is_safe = blend.is_convincing or (trained.is_normalised and blend.bound > blend.error / 2)
            if is_safe and blend.beats(best):
                best, winner = blend, candidate
    return best._replace(choice=replace(best.choice, baseline=winner.refit())) if winner else best


def _blends(network: _Judged, baseline: _Judged, judge: Judge) -> list[_Judged]:
    """The baseline, then those of its blends that could win, with ever more of the network."""
    if not baseline.bound > 0:
        return []
    if network.choice.network is CONSTANT:
        return [baseline]
    line = [network]
    for share in SHARES:
        line.append(judge(*_blend(network, baseline, 1 - share, share)))
        if line[-1].bound < line[-2].bound:  # the bound is concave in the scores, so it will not rise again
            break
    return [baseline, *line[:0:-1], judge(*_blend(network, baseline, *SUM))]


def _shrunk(best: _Judged, judge: Judge) -> _Judged:
    """A few subjects are easily lucky, so the scores are scaled down as far as pays if they were."""
    shrunk = (judge(best.choice.times(factor), [factor * own for own in best.scores]) for factor in SHRINKAGE)
    return max([best, *shrunk], key=lambda own: own.bound - CAUTION * own.clustering)


def _cut(rows: int) -> Calibration:
    """For scores that are log ratios already. No true pair is rarer than one in the training rows."""
    return Calibration(-math.log(rows), MAX_RATIO, torch.tensor([-math.log(rows), MAX_RATIO]))


def _blend(network: _Judged, baseline: _Judged, ours: float, theirs: float) -> tuple[Choice, list[Tensor]]:
    choice = replace(
        baseline.choice,
        name=f"network and {baseline.choice.name}",
        network=network.choice.network.times(ours),
        calibration=baseline.choice.calibration.times(theirs),
    )
    return choice, [(ours * a).add_(b, alpha=theirs) for a, b in zip(network.scores, baseline.scores, strict=True)]


def _judge(
    blocks: Sequence[ScoreBlock], units: np.ndarray | None, design_effect: float, choice: Choice, scores: list[Tensor]
) -> _Judged:
    """The bound of statistics/held_out.py, on the validation rows."""
    parts, count = [], 1.0
    for own, block in zip(scores, blocks, strict=True):
        ratios = own.exp()
        ratios.diagonal().mul_(block.own_weight)
        parts += [own.diagonal(), torch.stack([ratios.sum(), torch.linalg.vector_norm(ratios)])]
        count += len(own) * (len(own) - 1 + block.own_weight)
    on_host = to_host(parts)
    true, (sums, norms) = np.concatenate(on_host[::2]), np.stack(on_host[1::2], 1)
    typical, rows = np.exp(true.mean()), np.concatenate([block.rows for block in blocks])
    total = sums.sum() + typical
    plain = StandardError(true, rows).error
    clustered = plain if units is None else max(plain * design_effect**0.5, StandardError(true, units[rows]).error)
    unseen = math.log(len(rows)) / len(rows)  # the cost of one true pair at the floor, which the next row may be
    return _Judged(
        choice,
        scores,
        bound=true.mean() - np.log(total / count),
        error=math.hypot(clustered, unseen),
        clustering=math.sqrt(clustered**2 - plain**2),
        partition_variance=(norms @ norms + typical**2) / total**2,
    )
