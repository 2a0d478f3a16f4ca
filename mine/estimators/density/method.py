"""The method, step by step: I(x; y) ≈ the mean of ln q(y | x) - ln q(y) over held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mine.config.settings import NonNegative, Widths
from mine.data.splits import Fold
from mine.data.variables import Pairs
from mine.errors import Notice
from mine.estimators.base import Estimate, Split
from mine.estimators.columns import is_discrete
from mine.estimators.density import sheets
from mine.estimators.density.choice import Candidates, choose, scores
from mine.estimators.density.closed_form import ClosedForms, Numbers
from mine.estimators.density.columns import DIRECTIONS, is_better_target, is_wide, readers
from mine.estimators.density.network import DensityNetwork
from mine.estimators.density.training import MaximumLikelihood, Resident, validate
from mine.estimators.limits import CHOICE_ROWS, FIT_ROWS, NARROW
from mine.estimators.options import NetworkEstimator
from mine.statistics.best import FIXED_MODEL, NETWORK
from mine.statistics.warnings import FEW_ROWS, MAX_RESOLVED, SHORT, SLIGHT, undertraining
from mine.training.fit import train
from mine.training.runtime import Runtime

STRONG = {FIXED_MODEL: 2.5, NETWORK: 1.25}  # nats, from which a bound by such a model is worth checking
CHECKED_SPLITS = 2  # their training rows steady the mean nearly as well as more would

_NARROWED = Notice(
    "narrowed",
    f"The density models take {NARROW} columns a side, so a wider side was cut to at most {DIRECTIONS} directions "
    "that correlate most with the other, and what lies elsewhere is missed. estimator=auto sees all columns.",
)
_UNSEEN = "The density models saw only some directions of a wide side"
_UNRESOLVED = "The dependence is sharper than any model could draw, as when one side is a function of the other"


@dataclass(frozen=True, kw_only=True)
class Density(NetworkEstimator):
    """A difference of held-out log-likelihoods. It has no ceiling, and is no bound."""

    mixtures: bool = True  # whether Student-t mixtures compete with the regression and the network
    hidden: Widths = (96, 96, 96)
    weight_decay: NonNegative = 0.2
    negatives: Annotated[int, Field(ge=32)] = 256  # mismatched rows that check each held-out row's marginal density

    def estimate(self, pairs: Pairs, splits: Sequence[Split], runtime: Runtime) -> Estimate:
        swapped, device = is_better_target(pairs.x, pairs.y), runtime.device
        context, target = (pairs.y, pairs.x) if swapped else (pairs.x, pairs.y)
        # All splits are one batch, so they take as many rows as the smallest has.
        trains = _evened([split.train[:FIT_ROWS] for split in splits])
        helds = _evened([split.validation[:CHOICE_ROWS] for split in splits])

        # 1. Read both sides as numbers and codes, and fit the families that need no gradient steps.
        fitted = []
        of_x, of_y = readers(context, target, trains, device), readers(target, context, trains, device)
        for x, exact, rows, held in zip(of_x, of_y, trains, helds, strict=True):
            y = exact.dequantised(rows)
            fitting, choosing = (Numbers(x(part).numbers, y(part).numbers) for part in (rows, held))
            rng = np.random.default_rng(runtime.seed)
            fitted.append(Candidates(x, y, ClosedForms.fit(fitting, choosing, rng, self.mixtures)))

        # 2. Train the autoregressive network, from the best of those regressions.
        runtime.seed_torch()
        x_inputs, y_inputs = _inputs(fitted, trains)
        whitenings = [torch.stack(each) for each in zip(*(one.closed.whitenings for one in fitted), strict=True)]
        features = x_inputs.shape[2] - whitenings[0].shape[1]
        network = DensityNetwork(features, fitted[0].y.classes, [each.cpu() for each in whitenings], self.hidden)
        trained = train(
            MaximumLikelihood(network, self.learning_rate, self.weight_decay),
            (Resident(x_inputs), Resident(y_inputs)),
            [Fold(np.arange(trains.shape[1]), held, split.test) for held, split in zip(helds, splits, strict=True)],
            partial(validate, *_inputs(fitted, helds)),
            self,
            runtime,
            title="Fitting densities",
            curve="likelihood",
        )

        # 3. Validation rows choose the likeliest q(y | x) and, apart from it, the likeliest q(y).
        choices = choose(fitted, trained.critic, trains, helds, splits[0].blocking.units)
        score = partial(scores, fitted, trained.critic, choices)
        uses_network = any(choice.uses_network for choice in choices)
        is_narrowed = not all(one.x.keeps_all and one.y.keeps_all for one in fitted)
        found = Estimate.from_scores(
            (lambda rows: score(rows).mT) if swapped else score,
            [split._replace(blocking=split.blocking.with_about(self.negatives)) for split in splits],
            is_bound=False,
            confirms=True,
            seen_rows=CHOICE_ROWS,
            bias_share=NETWORK if uses_network or is_wide(context) else FIXED_MODEL,
            warnings=[*[_NARROWED] * is_narrowed, *undertraining(trained.recent_gain * uses_network, "likelihood")],
            curves=trained.curves,
            health=trained.health,
            winners=[choice.name for choice in choices],
        )
        has_learned = uses_network and trained.gains.mean() > SLIGHT
        is_beyond_network = bool(has_learned and found.bracket(splits[0].blocking.units).value > MAX_RESOLVED)
        is_unresolved = is_beyond_network or any(one.is_unresolved for one in choices)
        return replace(found, doubt=_UNRESOLVED if is_unresolved else _UNSEEN * is_narrowed)

    def worth_checking(self, pairs: Pairs, splits: Sequence[Split], earlier: Sequence[Estimate]) -> Sequence[Split]:
        """Where a bound may be short, and no later estimate has settled it. A critic of classes is a density model."""
        first, (bound, *others) = earlier[0], (one.bracket(splits[0].blocking.units) for one in earlier)
        is_strong = bound.value > STRONG.get(first.bias_share, 0) or bound.estimate - bound.value > SHORT
        is_settled = any(other.value > bound.value and other.top - other.value < SHORT + SLIGHT for other in others)
        has_classes = pairs.labels or (is_discrete(pairs.x) and is_discrete(pairs.y))
        can_help = not (first.is_of_encoding or has_classes) and pairs.effective_rows >= FEW_ROWS
        if first.is_restricted:  # only they can close its range, and only where a few coordinates hold each wide side
            wide = [side for side in (pairs.x, pairs.y) if is_wide(side)] if can_help and bound.value > SLIGHT else []
            are_sheets = wide and all(sheets.dimension(sheets.values_of(side, splits[0].train)[1]) for side in wide)
            return splits[:CHECKED_SPLITS] if are_sheets else ()
        is_saturated = "saturated" in {warning.code for warning in first.warnings}
        return splits[:CHECKED_SPLITS] if can_help and (is_saturated or (is_strong and not is_settled)) else ()


def _evened(rows: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([part[: min(map(len, rows))] for part in rows])


def _inputs(fitted: Sequence[Candidates], rows: np.ndarray) -> tuple[Tensor, Tensor]:
    reads = [split.read(part) for split, part in zip(fitted, rows, strict=True)]
    return torch.stack([read.x_inputs for read in reads]), torch.stack([read.y_inputs for read in reads])
