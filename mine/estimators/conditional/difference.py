"""Conditional information from any estimators, once what z explains is taken out of x and y, which leaves u and v.

    I(x; y | z) = I(u, z; v) - I(z; v)

The second term is near 0 unless v is a label, and then z holds v's prediction, so both terms start from one model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mine.data.tables import join
from mine.data.variables import Pairs, Table
from mine.errors import InputError
from mine.estimators.base import Estimate, Estimator, Split
from mine.estimators.conditional.explain import Explained
from mine.estimators.cross_fit import estimates_of, is_constant
from mine.estimators.neighbours import Neighbours
from mine.statistics.best import Bracket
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


class Terms(NamedTuple):
    larger: Sequence[Estimate]  # with no `given`, the only one
    smaller: Sequence[Estimate] = ()  # empty if the larger shows nothing
    blur: Bracket | None = None  # the nats that the model's error would take from the link a second time


def conditional_terms(
    estimators: Sequence[Estimator], explained: Explained, splits: Sequence[Split], runtime: Runtime
) -> Terms:
    pairs, units = explained.pairs, splits[0].blocking.units
    if is_constant(pairs):
        return Terms(estimates_of(estimators, pairs, splits, runtime))
    whole, part = terms(pairs)
    larger, blur = estimates_of(estimators, whole, splits, runtime), None
    if Neighbours() in estimators and Neighbours().worth_checking(pairs, splits, larger):
        # I(u; v) is part of the larger term, and mostly all of it. Without z's columns, few rows show it better.
        larger.append(Neighbours().estimate(pairs, splits, runtime))
        # The model's error blurs u and v. What a second helping costs says what the first did (SIMEX).
        blurred = Neighbours().estimate(explained.blurred(np.random.default_rng(runtime.seed)), splits, runtime)
        blur = larger[-1].bracket(units).less(blurred.bracket(units))
    if max(estimate.bracket(units).value for estimate in larger) <= 0:
        return Terms(larger)
    return Terms(larger, estimates_of(estimators, part, splits, runtime.for_later_fit("given", prefix="given_")), blur)
