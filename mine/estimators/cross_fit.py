"""I(x; y) by any estimator: each split is fitted and then scored on its test rows, on whichever device it falls to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mine.cluster.ranks import Ranks
from mine.cluster.signals import stop
from mine.data.variables import Pairs, Table
from mine.errors import Notice
from mine.estimators.base import Estimator, SavedCritic, Split
from mine.health.summaries import joined
from mine.statistics.best import Route
from mine.statistics.diagnostics import Curves
from mine.statistics.held_out import FoldScores, score_held_out, score_seen, zero_scores
from mine.statistics.inference import StandardError
from mine.statistics.warnings import saturation
from mine.training.runtime import Runtime


@dataclass(frozen=True)
class Estimate:
    """A held-out estimate, or one less another."""

    folds: Sequence[FoldScores]
    gaussian_mi: Sequence[float]  # whose mean is the linear-Gaussian estimate; empty if there is none
    warnings: Sequence[Notice] = ()
    curves: Curves = field(default_factory=lambda: Curves([], [], []))
    health: dict[str, Any] = field(default_factory=dict)
    critic: SavedCritic | None = None
    winners: Sequence[str] = ()
    seen: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # some training rows, and their scores
    is_flexible: bool = False
    is_unresolved: bool = False
    less: "Estimate | None" = None
    routes: Sequence[Route] = ()  # to a best estimate

    def route(self, units: np.ndarray) -> Route:
        """`units` (N,) says which rows depend on each other."""
        rows, pointwise, influence = (
            np.concatenate([getattr(fold, name) for fold in self.folds]) for name in ("rows", "pointwise", "influence")
        )
        held_out, seen = np.full((2, len(units)), np.nan)
        held_out[rows] = pointwise
        for own, scores in self.seen:
            seen[own] = scores
        # Against the same row's held-out score, which takes the luck of that row out of the difference.
        gaps = (seen - held_out)[np.isfinite(seen - held_out)]
        gap = float(gaps.mean()) if len(gaps) else 0.0
        # Rows that no split tests still steady the mean.
        values = np.where(np.isnan(held_out), seen - gap, held_out)
        moves = values.copy()
        moves[rows] += influence - pointwise + pointwise.mean() - influence.mean()
        known = np.isfinite(values)
        reach = StandardError(moves[known], units[known]).interval(0.0)[1]
        codes = frozenset(warning.code for warning in self.warnings)
        return Route(float(values[known].mean()), reach, gap, self.is_flexible, self.is_unresolved, codes)


def cross_fit(estimator: Estimator, splits: Sequence[Split], ranks: Ranks, pairs: Pairs, runtime: Runtime) -> Estimate:
    """The `ranks` take a share of the splits each. Those of the `runtime` fit every split together."""
    if any(isinstance(side, Table) and side.is_constant for side in (pairs.x, pairs.y)):
        return Estimate([zero_scores(split.test) for split in splits], gaussian_mi=[0.0])
    own, is_tested = ranks.share(splits), np.zeros(len(pairs), bool)
    is_tested[np.concatenate([split.test for split in splits])] = True
    parts = [part for part in ranks.gather(lambda: _fit_and_score(estimator, own, pairs, runtime, is_tested)) if part]
    folds = [fold for part in parts for fold in part.folds]
    health = joined([part.health for part in parts], max)
    warnings = [
        *(saturation(folds, pairs) if folds and estimator.is_bound else ()),
        *{warning.code: warning for part in parts for warning in part.warnings}.values(),
        *(Notice(warning["code"], warning["message"]) for warning in health.get("warnings", ())),
    ]
    critics = [part.critic for part in parts if part.critic]
    return Estimate(
        folds,
        [value for part in parts for value in part.gaussian_mi],
        warnings,
        Curves.side_by_side([part.curves for part in parts]),
        health,
        critics[0].joined(critics[1:]) if critics else None,
        [winner for part in parts for winner in part.winners],
        [own for part in parts for own in part.seen],
        any(part.is_flexible for part in parts),
        any(part.is_unresolved for part in parts),
    )


def _fit_and_score(
    estimator: Estimator, splits: Sequence[Split], pairs: Pairs, runtime: Runtime, is_tested: np.ndarray
) -> Estimate | None:
    if not splits:
        return None
    # Only training has anything to save, and it asks signals to wait. Of ranks that fit together, the first stops all.
    with stop.at_once(runtime.ranks.is_first):
        fit = estimator.fit(pairs, splits, runtime)
        if not runtime.ranks.is_first:
            return None
        tests, trains = [split.test for split in splits], [split.train for split in splits]
        folds = score_held_out(fit.score, fit.blocking or splits[0].blocking, pairs, tests, estimator.is_bound)
        seen = [score_seen(fit.score, trains, folds, is_tested)] if estimator.aims_at_truth else []
    critic = fit.critic and fit.critic.normalised([fold.log_partition for fold in folds])
    return Estimate(
        folds,
        fit.gaussian_mi,
        fit.warnings,
        fit.curves,
        fit.health,
        critic,
        fit.winners,
        seen,
        fit.is_flexible,
        fit.is_unresolved,
    )
