"""The routes to a best estimate: an estimator's own, and that of its second opinion."""

from collections.abc import Sequence
from dataclasses import replace

from mine.cluster.ranks import Ranks
from mine.data.variables import Pairs
from mine.estimators.base import Estimator, Split
from mine.estimators.cross_fit import Estimate, cross_fit
from mine.health.summaries import joined
from mine.statistics.inference import units
from mine.training.runtime import Runtime

SECOND_SPLITS = 2  # that a second opinion fits. Their training rows steady its mean nearly as well as more splits would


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
    other = cross_fit(second, splits[:SECOND_SPLITS], ranks, pairs, later)
    if not other.folds:
        return found
    return replace(found, routes=[first, other.route(units(pairs))], health=joined([found.health, other.health]))
