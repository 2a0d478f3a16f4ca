"""Conditional information from any estimators, once what z explains is taken out of x and y, which leaves u and v.

    I(x; y | z) = I(u, z; v) - I(z; v)

The second term is near 0 unless v is a label, and then z holds v's prediction, so both terms start from one model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mine.data.tables import join
from mine.data.variables import Pairs, Table
from mine.errors import InputError
from mine.estimators.base import Estimate, Estimator, Split
from mine.estimators.conditional.explain import Explained
from mine.estimators.cross_fit import estimates_of, is_constant
from mine.estimators.neighbours import Neighbours
from mine.statistics.best import Bracket, best_of
from mine.training.runtime import Runtime


def terms(pairs: Pairs) -> list[Pairs]:
    """The pairs themselves if nothing is given, and else the larger term and the smaller."""
    x, y, given = pairs.x, pairs.y, pairs.given
    if given is None:
        return [pairs]
    # The side that stays alone keeps its own encoder, so a label or an image should be that side.
    if isinstance(x, Table) and not (x.is_label and isinstance(y, Table) and not y.is_label):
        return [replace(pairs, x=side, given=None) for side in (join(x, given), given)]
    if isinstance(y, Table):
        return [replace(pairs, y=side, given=None) for side in (join(y, given), given)]
    raise InputError("`given` needs x or y to be columns, not both images or sequences. Set data.y_kind=table.")


def estimates_of_terms(
    estimators: Sequence[Estimator], pairs: Pairs, splits: Sequence[Split], runtime: Runtime
) -> list[list[Estimate]]:
    """Those of the larger term, and of the smaller unless the larger shows nothing. With no `given`, of the one."""
    larger, *smaller = [pairs] if is_constant(pairs) else terms(pairs)
    found, units = [estimates_of(estimators, larger, splits, runtime)], splits[0].blocking.units
    if smaller and best_of([estimate.bracket(units) for estimate in found[0]]).value > 0:
        found.append(estimates_of(estimators, smaller[0], splits, runtime.for_later_fit("given", prefix="given_")))
    return found


def blur(explained: Explained, first: Estimate, splits: Sequence[Split], runtime: Runtime) -> Bracket | None:
    """The nats that the model's error takes from the link once more, if neighbours can tell.

    That error blurs u and v. What a second helping of it costs says what the first did (Cook and Stefanski, 1994).
    """
    sharp, blurred = explained.pairs, explained.blurred(np.random.default_rng(runtime.seed))
    if is_constant(sharp) or not Neighbours().worth_checking(sharp, splits, [first]):
        return None
    before, after = (
        Neighbours().estimate(pairs, splits, runtime).bracket(splits[0].blocking.units) for pairs in (sharp, blurred)
    )
    return Bracket(lost := before.value - after.value, lost, lost, before.influence - after.influence, "")
