"""Makes the numbers of a result agree with its test, and with what a label allows."""

import math

from scipy.special import ndtri

from mine.reporting.summary import SIGNIFICANCE
from mine.statistics.best import Bracket

HIDDEN = 2.0  # nats a column, summed over the rows: a dependence this weak costs as much to learn as it gives


def shown_by_test(p_value: float, rows: int) -> tuple[float, float]:
    """The least information, and the likeliest, behind this p-value, in nats: 2 N I is about z² (Wilks, 1938).

    Both are 0 unless it is significant. A test sees a dependence before any model can measure it.
    """
    z, needed = -ndtri(max(p_value, 1e-300)), -ndtri(SIGNIFICANCE)
    return ((z - needed) ** 2 / (2 * rows), z**2 / (2 * rows)) if p_value < SIGNIFICANCE else (0.0, 0.0)


def hidden(columns: int, rows: int, units: int) -> float:
    """The nats that these rows could hide. Rows that depend on each other are worth between one and all of a unit."""
    return HIDDEN * (columns + 3) / math.sqrt(rows * units)


def agreed(value: float, reach: float, p_value: float, rows: int) -> tuple[float, float]:
    """A held-out value's interval. It holds 0 if none was found, and is never narrower than one row's share."""
    reach = max(reach, 1 / rows)
    return (value - reach if p_value < SIGNIFICANCE else min(value - reach, 0.0)), max(value + reach, 0.0)


def best_range(
    found: Bracket, reach: float, p_value: float, rows: int, unseen: float, ceilings: tuple[float, float]
) -> tuple[float, tuple[float, float]]:
    """The best estimate, and its range, which starts at 0 exactly if none was found.

    `unseen` is what the rows could hide, and `ceilings` are a label's entropy and the most that it can be.
    """
    least, likely = shown_by_test(p_value, rows)
    low = max(found.value - reach, least) if least else 0.0
    estimate = min(max(found.estimate, likely, low), ceilings[0])
    high = math.inf if found.doubt else max(found.top + reach, estimate + unseen)
    return float(estimate), (float(min(low, estimate)), float(min(high, ceilings[1])))
