"""Chooses the Gaussian critic that training starts from: its views, penalty and number of components.

Validation rows choose, and the constant critic is always a candidate, because a wrong start can ruin a run.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mine.estimators.critic.preprocessing.canonical import FLOOR, Axes, Components, fit_components
from mine.estimators.critic.preprocessing.columns import Columns
from mine.estimators.critic.preprocessing.screening import Evidence
from mine.estimators.critic.preprocessing.terms import Expanded, select_terms
from mine.estimators.critic.preprocessing.unmixing import is_worth_unmixing
from mine.estimators.critic.preprocessing.views import Ranked, Standardised, Unmixed, View
from mine.nn.gaussian import gaussian_factors

# The plainest come first, and win ties.
PAIRINGS = (
    (Ranked, Ranked),
    (Standardised, Standardised),
    (Unmixed, Ranked),
    (Ranked, Unmixed),
    (Unmixed, Unmixed),
    (Expanded, Standardised),
    (Standardised, Expanded),
    (Expanded, Expanded),
)
LIGHT_RIDGE = 1e-7
RIDGES = (LIGHT_RIDGE, 1e-2, 0.3)
COUNTS = (1, 2, 4, 8, 16, 32, 64)
BLOCK_ROWS = 512


class ScreenedColumns(NamedTuple):
    train: Columns
    validation: Columns
    evidence: Evidence
    is_spanned: bool = False  # by its indicators, as a label is, so that further views would add nothing


class Start(NamedTuple):
    chosen: Components
    ranked: Components  # the Gaussian copula's answer, which is reported beside the estimate


class _Candidate(NamedTuple):
    components: Components
    score: float


def choose_start(x: ScreenedColumns, y: ScreenedColumns, *, standardise: bool, unmix: bool, harmonics: bool) -> Start:
    """The flags admit views other than the ranks."""
    harmonics = harmonics and not (x.is_spanned and y.is_spanned)
    x_terms, y_terms = (harmonics and select_terms(x.train, y.train, x.evidence, y.evidence)) or (None, None)
    x_axes, y_axes = _axes(x, x_terms, standardise, unmix), _axes(y, y_terms, standardise, unmix)
    # A view that a side lacks falls back to its ranks.
    pairings = dict.fromkeys((a if a in x_axes else Ranked, b if b in y_axes else Ranked) for a, b in PAIRINGS)
    ranked, *others = (_best_of(_fit(x_axes[a], y_axes[b])) for a, b in pairings)
    best = ranked
    for candidate in others:
        if candidate.score > best.score + margin(candidate.components):
            best = candidate
    return Start(_tempered(best), _tempered(ranked))


def _axes(side: ScreenedColumns, terms: Expanded | None, standardise: bool, unmix: bool) -> dict[type, Axes]:
    views: list[View] = [Ranked()]
    if side.train.raw.shape[1] and not side.is_spanned:
        standardised = Standardised.fit(side.train)
        if standardise:
            views.append(standardised)
        if unmix and is_worth_unmixing(side.train.normal, side.train.effective_rows):
            views.append(Unmixed.fit(side.train, standardised))
        if terms:
            views.append(terms)
    return {type(view): Axes.fit(view, side.train, side.validation) for view in views}


def _fit(x: Axes, y: Axes) -> list[Components]:
    """The components that help on validation rows, for each ridge penalty that there is a need to try."""
    crowded = len(x.variances) + len(y.variances) > x.effective_rows / 50
    return [_helpful(fit) for fit in fit_components(x, y, RIDGES if crowded else (LIGHT_RIDGE,))]


def _helpful(components: Components) -> Components:
    # Training rows have already spoken for a component, so a few validation rows may not veto it lightly.
    gains = components.validation_gains() + 0.5 / len(components.u)
    return components.select(slice(int(torch.cat([gains.new_zeros(1), gains.cumsum(0)]).argmax())))


def _best_of(fits: list[Components]) -> _Candidate:
    """The best penalty, then the best number of components. Non-Gaussian ones can repeat what earlier ones say."""
    best = max((_Candidate(fit, contrast(fit)) for fit in fits), key=lambda candidate: candidate.score)
    for count in reversed([0, *COUNTS]):
        if count < len(best.components.correlations):
            fewer = best.components.select(slice(count))
            score = contrast(fewer)
            if score > best.score + margin(fewer):
                best = _Candidate(fewer, score)
            elif score < best.score - 0.1:
                break
    return best


def _tempered(best: _Candidate) -> Components:
    """Less sure of itself, for as long as that helps."""
    while (rho := best.components.correlations).numel() and rho.max() > 0.7:
        softer = best.components._replace(correlations=(rho**2 / (2 - rho**2)).sqrt())
        if (score := contrast(softer)) < best.score + margin(softer):
            break
        best = _Candidate(softer, score)
    return best.components


def margin(components: Components) -> float:
    """Nats by which a candidate must win to count as better, not luckier."""
    return 0.002 + 2 * components.design_effect / len(components.u)


def contrast(components: Components) -> float:
    """How well the Gaussian critic tells true pairs from the rest, in nats, once its marginal terms are set right.

    This is InfoNCE after scaling the columns to a mean of 1: the network learns those terms quickly anyway.
    """
    if not components.correlations.numel():
        return 0.0
    u, v = gaussian_factors(components.u.float(), components.v.float(), components.correlations.float())
    blocks = -(-len(u) // BLOCK_ROWS)
    return float(torch.cat(list(map(log_ratios, u.tensor_split(blocks), v.tensor_split(blocks)))).mean())


def log_ratios(u: Tensor, v: Tensor) -> Tensor:
    scores = u @ v.T
    ratios = scores.sub_(scores.amax(1, keepdim=True)).clamp_(min=-30).exp_()
    by_column = len(u) / (ratios.sum(1).reciprocal() @ ratios)
    return (ratios.diagonal() * by_column * len(u) / (ratios @ by_column)).log().clamp(min=FLOOR)
