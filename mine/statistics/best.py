"""The best estimate of the true MI, from the held-out values of one or more estimators.

A fitted model pays for its parameters on held-out rows, and gains on its training rows. Between the two lies what it
would reach with rows enough: for a model of fixed size halfway, as in Akaike's criterion (1974).

    estimate = value + lift,    lift = share × gap
    interval = [value - reach,  estimate + lift + reach + what no model drew]
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mine.errors import Notice

FIXED_SHARE, FLEXIBLE_SHARE = 0.5, 1.25  # of the gap. A network stops early, so more rows also let it learn further
MAX_LIFT = 0.5  # of what was shown beyond doubt, so that overfitting alone lifts nothing
UNDRAWN_SHARE, MIN_UNDRAWN = 0.06, 0.02  # of the value, and in nats
STRONG_FIXED, STRONG_FLEXIBLE = 2.5, 1.25  # nats, from which a bound is worth a second opinion
SHORT = 0.2  # nats
UNFINISHED = {"few_rows", "fit_failed"}  # warnings under which any amount may be missing


class Route(NamedTuple):
    """What one estimator found, in nats."""

    value: float  # on held-out rows
    reach: float  # half of the 95% interval of `value`
    gap: float  # how much more a row scores once it is trained on
    is_flexible: bool
    is_unresolved: bool
    codes: frozenset[str]  # of its warnings

    @property
    def lift(self) -> float:
        share = FLEXIBLE_SHARE if self.is_flexible else FIXED_SHARE
        return max(0.0, min(share * self.gap, MAX_LIFT * (self.value - self.reach)))


class Best(NamedTuple):
    estimate: float
    interval: tuple[float, float]
    warnings: list[Notice]


def may_fall_short(bound: Route) -> bool:
    is_strong = bound.value > (STRONG_FLEXIBLE if bound.is_flexible else STRONG_FIXED)
    return is_strong or bound.lift > SHORT or "saturated" in bound.codes


def best_estimate(routes: Sequence[Route], ceiling: float | None, is_bound: bool, codes: Collection[str]) -> Best:
    """The first route gave `mi`, and `is_bound` or not. `codes` are the result's warnings so far."""
    chosen, most = max(routes, key=lambda own: own.value), math.inf if ceiling is None else ceiling
    estimate = chosen.value + chosen.lift
    high = estimate + chosen.lift + chosen.reach + max(MIN_UNDRAWN, UNDRAWN_SHARE * chosen.value)
    doubt = _doubt(routes, chosen, is_bound, ceiling is not None)
    if doubt or UNFINISHED.intersection(codes):
        high = math.inf
    estimate, low, high = (min(max(own, 0.0), most) for own in (estimate, chosen.value - chosen.reach, high))

    warnings = []
    if is_bound and estimate - max(routes[0].value, 0.0) > SHORT:
        warnings.append(_falls_short(estimate, by_density=chosen is not routes[0]))
    if high == math.inf and not UNFINISHED.intersection(codes):
        warnings.append(Notice("open_interval", f"{doubt}, so the best guess's range has no top."))
    return Best(estimate, (low, high), warnings)


def _doubt(routes: Sequence[Route], chosen: Route, is_bound: bool, has_label: bool) -> str:
    """Why the truth may be any amount higher, if it may. A critic of a label is a density model itself."""
    is_alone = is_bound and len(routes) == 1
    if chosen.value <= chosen.reach:
        return ""
    if is_alone and (chosen.is_unresolved or (may_fall_short(chosen) and not has_label)):
        return "The bound may be short, and no density model could check it on these data"
    if any(own.is_unresolved for own in routes):
        return "The dependence is sharper than any model could draw, as when one side is a function of the other"
    if "saturated" in chosen.codes and all(own.value < (1 - UNDRAWN_SHARE) * chosen.value for own in routes[1:]):
        return "The bound is saturated, and the density models found less"
    return ""


def _falls_short(estimate: float, by_density: bool) -> Notice:
    cause = "Density models find more than the critic can show" if by_density else "More rows would raise the bound"
    message = (
        f"{cause}, so the truth is probably well above it, near {estimate:.2f} nats. Read the bound as 'at least'."
    )
    return Notice("falls_short", message)
