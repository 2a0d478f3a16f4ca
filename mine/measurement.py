"""One cross-fitted lower bound on I(x; y): assemble, train, calibrate, and score the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mine.data.schema import schema_of
from mine.data.splits import Fold
from mine.data.variables import Pairs, Table
from mine.diagnostics import Curves
from mine.errors import Notice
from mine.evaluation import notices
from mine.evaluation.baselines import gaussian_estimate
from mine.evaluation.calibration import calibrate
from mine.evaluation.held_out import FoldScores, score_held_out
from mine.evaluation.inference import units
from mine.evaluation.panels import Scorer
from mine.fitted import FittedCritic
from mine.model.assembly import assemble
from mine.settings import Settings
from mine.training.correction import correct
from mine.training.fit import Outlets, Trained, fit
from mine.training.hardware import local_device
from mine.training.module import seed_torch


@dataclass(frozen=True)
class Measurement:
    folds: list[FoldScores]
    gaussian_mi: float | None
    notices: list[Notice] = field(default_factory=list)
    curves: Curves = field(default_factory=lambda: Curves([], [], []))
    health: dict[str, Any] = field(default_factory=dict)
    critic: FittedCritic | None = None

    def by_row(self, name: str) -> np.ndarray:
        """One of the folds' arrays, for all rows in their first order."""
        order = np.concatenate([fold.rows for fold in self.folds]).argsort()
        return np.concatenate([getattr(fold, name) for fold in self.folds])[order]


class Measurer:
    """Trains on construction, which all ranks do together. Rank 0 then calls `measure` alone.

    `has_label` is of the user's question. The two bounds of a conditional one must be scored alike.
    """

    def __init__(
        self, pairs: Pairs, folds: Sequence[Fold], has_label: bool, settings: Settings, outlets: Outlets
    ) -> None:
        self._pairs, self._folds, self._check_stop = pairs, folds, outlets.check_stop
        self._ensemble = settings.training.ensemble
        self._trained: Trained | None = None
        if any(isinstance(side, Table) and side.is_constant for side in (pairs.x, pairs.y)):
            return
        device = local_device(settings)
        seed_torch([settings.seed], device)
        self._model = assemble(pairs.x, pairs.y, folds, settings, device, outlets.check_stop)
        evaluation = settings.evaluation
        unit = None if pairs.are_independent else units(pairs)
        scorer = Scorer(self._model.x, self._model.y, evaluation.negatives, evaluation.block_size, has_label, unit)
        first = fit(self._model, scorer, folds, settings, outlets)
        self._blueprint, self._scorer, self._trained = correct(self._model, first, scorer, folds, settings, outlets)

    def measure(self) -> Measurement:
        if self._trained is None:
            return Measurement([_nothing(fold.test) for fold in self._folds[:: self._ensemble]], gaussian_mi=0.0)
        pairs, model, (critic, curves, recent_gain, health, bounds, _) = self._pairs, self._model, self._trained
        links = calibrate(critic, self._scorer, self._folds, max(bounds))
        scores = score_held_out(critic, links, self._scorer, pairs, self._folds, self._ensemble, self._check_stop)
        partitions = [fold.log_partition for fold in scores for _ in range(self._ensemble)]
        links = [replace(link, values=link.values - own) for link, own in zip(links, partitions, strict=True)]
        schemas = [schema_of(pairs.x), schema_of(pairs.y)]
        maps = [model.x.maps, model.y.maps]
        fitted = FittedCritic(critic.cpu(), self._blueprint, schemas, model.swapped, maps, links)
        warnings = [
            *notices.saturation(scores, pairs),
            *notices.undertraining(recent_gain),
            *(Notice(warning["code"], warning["message"]) for warning in health["warnings"]),
        ]
        return Measurement(scores, gaussian_estimate(model, self._folds), warnings, curves, health, fitted)


def _nothing(rows: np.ndarray) -> FoldScores:
    """A constant tells nothing: every pair scores exactly 0."""
    zeros = np.zeros(len(rows))
    return FoldScores(rows, zeros, zeros, zeros, [zeros], log_partition=0.0, effective_negatives=np.inf)
