"""The method, step by step: I(x; y) ≈ the mean of ln q(y | x) - ln q(y) over held-out rows."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mine.config.settings import Frozen, NonNegative, Widths
from mine.data.splits import Fold
from mine.data.variables import Pairs
from mine.errors import Notice
from mine.estimators.base import Estimator, Fit, Split
from mine.estimators.density.choice import Candidates, choose, scores
from mine.estimators.density.closed_form import ClosedForms, Numbers
from mine.estimators.density.columns import DIRECTIONS, MAX_COLUMNS, Reader, is_better_target, is_wide
from mine.estimators.density.network import DensityNetwork
from mine.estimators.density.training import MaximumLikelihood, Resident, validate
from mine.statistics.warnings import undertraining
from mine.training.fit import train
from mine.training.runtime import Runtime

MAX_ROWS, MAX_VALIDATION_ROWS = 20_000, 4096  # of a split, so that time and memory are bounded

_NARROWED = Notice(
    "narrowed",
    f"The density models take {MAX_COLUMNS} columns a side, so a wider side was cut to the {DIRECTIONS} directions "
    "that correlate most with the other, and what lies elsewhere is missed. estimator=auto sees all columns.",
)


class DensitySettings(Frozen):
    mixtures: bool
    hidden: Widths
    weight_decay: NonNegative
    negatives: Annotated[int, Field(ge=32)]


class DensityEstimator(Estimator):
    is_bound, aims_at_truth = False, True

    def fit(self, pairs: Pairs, splits: Sequence[Split], runtime: Runtime) -> Fit:
        own, device = self.own_settings(DensitySettings), runtime.device
        swapped = is_better_target(pairs.x, pairs.y)
        context, target = (pairs.y, pairs.x) if swapped else (pairs.x, pairs.y)
        # All splits are one batch, so they take as many rows as the smallest has.
        trains = _evened([split.train[:MAX_ROWS] for split in splits])
        helds = _evened([split.validation[:MAX_VALIDATION_ROWS] for split in splits])

        # 1. Read both sides as numbers and codes, and fit the families that need no gradient steps.
        fitted = []
        for rows, held in zip(trains, helds, strict=True):
            x, y = (
                Reader.fit(context, target, rows, device),
                Reader.fit(target, context, rows, device).dequantised(rows),
            )
            fitting, choosing = (Numbers(x(part).numbers, y(part).numbers) for part in (rows, held))
            rng = np.random.default_rng(runtime.seed)
            fitted.append(Candidates(x, y, ClosedForms.fit(fitting, choosing, rng, own.mixtures)))

        # 2. Train the autoregressive network, from the best of those regressions.
        runtime.seed_torch()
        x_inputs, y_inputs = _inputs(fitted, trains)
        whitenings = [torch.stack(each) for each in zip(*(one.closed.whitenings for one in fitted), strict=True)]
        features = x_inputs.shape[2] - whitenings[0].shape[1]
        network = DensityNetwork(features, fitted[0].y.classes, [each.cpu() for each in whitenings], own.hidden)
        training = self.settings.training
        trained = train(
            MaximumLikelihood(network, training.learning_rate, own.weight_decay),
            (Resident(x_inputs), Resident(y_inputs)),
            [Fold(np.arange(trains.shape[1]), held, split.test) for held, split in zip(helds, splits, strict=True)],
            partial(validate, *_inputs(fitted, helds)),
            training,
            runtime,
            title="Fitting densities",
            curve="likelihood",
        )

        # 3. Validation rows choose the likeliest q(y | x) and, apart from it, the likeliest q(y).
        choices = choose(fitted, trained.critic, trains, helds, splits[0].blocking.units)
        score = partial(scores, fitted, trained.critic, choices)
        is_narrowed = is_wide(context) or is_wide(target)
        uses_network = any(choice.uses_network for choice in choices)
        return Fit(
            (lambda rows: score(rows).mT) if swapped else score,
            splits[0].blocking.with_about(own.negatives),
            [*[_NARROWED] * is_narrowed, *undertraining(trained.recent_gain * uses_network, "likelihood")],
            trained.curves,
            trained.health,
            winners=[choice.name for choice in choices],
            is_flexible=uses_network,
            is_unresolved=any(choice.is_unresolved for choice in choices),
        )

    def check(self, pairs: Pairs) -> None:
        self.own_settings(DensitySettings)


def _evened(rows: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([own[: min(map(len, rows))] for own in rows])


def _inputs(fitted: Sequence[Candidates], rows: np.ndarray) -> tuple[Tensor, Tensor]:
    read = [own.read(own_rows) for own, own_rows in zip(fitted, rows, strict=True)]
    return torch.stack([own.x_inputs for own in read]), torch.stack([own.y_inputs for own in read])
