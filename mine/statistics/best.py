"""The best estimate of the true MI, from the held-out values of one or more estimators."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mine.errors import Notice


class Route(NamedTuple):
    """What one estimator found, in nats."""

    value: float  # on held-out rows
    reach: float  # half of the 95% interval of `value`
    gap: float  # how much more a row scores once it is trained on
    is_flexible: bool
    is_unresolved: bool
    codes: frozenset[str]  # of its warnings


class Best(NamedTuple):
    estimate: float
    interval: tuple[float, float]
    warnings: list[Notice]


def may_fall_short(bound: Route) -> bool:
    return bound.value > 1.8


def best_estimate(routes: Sequence[Route], mi: float, ceiling: float | None, is_bound: bool) -> Best:
    value = max(own.value + own.gap / 2 for own in routes)
    return Best(value, (value, math.inf), [])
