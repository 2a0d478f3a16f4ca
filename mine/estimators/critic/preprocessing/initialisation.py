"""Chooses the Gaussian critic that the network is initialised to: its views, penalty and number of components.

Validation rows choose, and the constant critic is always a candidate, because a wrong one can ruin a run.
"""

from functools import reduce
from typing import NamedTuple, Self

import torch

from mine.estimators.columns import Columns, Mixtures, Standardised
from mine.estimators.critic.preprocessing.canonical import Axes, Components, fit_components
from mine.estimators.critic.preprocessing.screening import Evidence
from mine.estimators.critic.preprocessing.terms import Expanded, select_terms
from mine.estimators.critic.preprocessing.views import Ranked, View, unmixed
from mine.estimators.unmixing import is_worth_unmixing

# The plainest come first, and win ties.
PAIRINGS = (
    (Ranked, Ranked),
    (Standardised, Standardised),
    (Mixtures, Ranked),
    (Ranked, Mixtures),
    (Mixtures, Mixtures),
    (Expanded, Standardised),
    (Standardised, Expanded),
    (Expanded, Expanded),
)
RIDGES = (1e-7, 1e-2, 0.3)


class ScreenedColumns(NamedTuple):
    train: Columns
    validation: Columns
    evidence: Evidence
    is_spanned: bool = False  # by its normal scores or its indicators, so that further views would add nothing


class Initialisation(NamedTuple):
    chosen: Components
    ranked: Components  # the Gaussian copula's answer, which is reported beside the estimate


class _Candidate(NamedTuple):
    components: Components
    score: float

    @classmethod
    def of(cls, components: Components) -> Self:
        return cls(components, components.contrast)

    def or_better(self, other: Self) -> Self:
        return other if other.score > self.score + other.components.luck else self


def choose_initialisation(x: ScreenedColumns, y: ScreenedColumns) -> Initialisation:
    terms = None if x.is_spanned and y.is_spanned else select_terms(x.train, y.train, x.evidence, y.evidence)
    x_axes, y_axes = map(_axes, (x, y), terms or (None, None))
    # A view that a side lacks falls back to its ranks.
    pairings = dict.fromkeys((a if a in x_axes else Ranked, b if b in y_axes else Ranked) for a, b in PAIRINGS)
    ranked, *others = (_best_of(_fit(x_axes[a], y_axes[b])) for a, b in pairings)
    return Initialisation(reduce(_Candidate.or_better, others, ranked).components, ranked.components)


def _axes(side: ScreenedColumns, terms: Expanded | None) -> dict[type, Axes]:
    views: list[View] = [Ranked()]
    if side.train.raw.shape[1] and not side.is_spanned:
        views.append(standardised := Standardised.fit(side.train.raw))
        if is_worth_unmixing(side.train.normal, side.train.effective_rows):
            views.append(unmixed(side.train, standardised))
        if terms:
            views.append(terms)
    return {type(view): Axes.fit(view, side.train, side.validation) for view in views}


def _fit(x: Axes, y: Axes) -> list[Components]:
    """The components that help on validation rows, for each ridge penalty that there is a need to try."""
    is_crowded = len(x.variances) + len(y.variances) > x.effective_rows / 50
    return [_helpful(fit) for fit in fit_components(x, y, RIDGES if is_crowded else RIDGES[:1])]


def _helpful(components: Components) -> Components:
    # Training rows have already spoken for a component, so a few validation rows may not veto it lightly.
    gains = components.validation_gains() + 0.5 / len(components.u)
    return components.select(slice(int(torch.cat([gains.new_zeros(1), gains.cumsum(0)]).argmax())))


def _best_of(fits: list[Components]) -> _Candidate:
    """The best penalty, then the best number of components. Non-Gaussian ones can repeat what earlier ones say."""
    best = max(map(_Candidate.of, fits), key=lambda candidate: candidate.score)
    whole, count = best.components, 2 ** (len(best.components.correlations) - 1).bit_length()
    while count and len(whole.correlations):
        count //= 2
        best = best.or_better(_Candidate.of(whole.select(slice(count))))
    return best
