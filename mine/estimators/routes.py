"""The routes to a best estimate: an estimator's own, and that of its second opinion."""

from collections.abc import Sequence
from dataclasses import replace

from mine.cluster.ranks import Ranks
from mine.data.variables import Pairs
from mine.errors import GradientHealthError, Notice
from mine.estimators.base import Estimator, Split
from mine.estimators.cross_fit import Estimate, cross_fit
from mine.statistics.inference import units
from mine.training.runtime import Runtime

SECOND_SPLITS = 2  # that a second opinion fits. Their training rows steady its mean nearly as well as more would


def with_routes(
    found: Estimate, estimator: Estimator, splits: Sequence[Split], ranks: Ranks, pairs: Pairs, runtime: Runtime
) -> Estimate:
    """`ranks` share the splits, as in `cross_fit`. Of those that fit together, only the first has any scores."""
    first, *_ = runtime.ranks.gather(lambda: found.route(units(pairs)) if found.folds else None)
    assert first is not None
    second = estimator.second_opinion(pairs, first)
    if second is None:
        return replace(found, routes=[first])
    later = runtime.for_later_fit("second-opinion", prefix="second_")
    try:
        other = cross_fit(second, splits[:SECOND_SPLITS], ranks, pairs, later)
    except GradientHealthError as error:  # the first estimate is sound, and is not to be lost
        dropped = Notice(error.code, f"The best guess goes without its second opinion, which failed: {error}")
        return replace(found, routes=[first], warnings=[*found.warnings, dropped])
    if not other.folds:
        return found
    symptoms = {warning["code"] for warning in other.health.get("warnings", ())} - first.codes
    return replace(
        found,
        routes=[first, other.route(units(pairs))],
        warnings=[*found.warnings, *(own for own in other.warnings if own.code in symptoms)],
        health=found.health | {"second_opinion": other.health},
    )
