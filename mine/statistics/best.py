"""The best estimate of the true MI, and its range, from the held-out values of one or more estimators.

A fitted model pays for its parameters on held-out rows, and gains on its training rows. Between the two lies what it
would reach with rows enough: for a model of fixed size halfway, as in Akaike's criterion (1974).

    estimate = value + bias,    bias = share × gap
    range = [value,  estimate + bias + what no model drew],  widened by the sampling noise
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mine.statistics.inference import StandardError

FIXED_MODEL, NETWORK = 0.5, 1.0  # shares of the gap. A network stops early, so more rows also let it learn further
UNDRAWN = 0.06  # of the value


class Bracket(NamedTuple):
    """In nats, before sampling noise."""

    value: float  # on held-out rows
    estimate: float
    top: float
    influence: np.ndarray  # (N,) on the value, or NaN where a row was not scored
    doubt: str  # why the truth may be any amount higher, if it may

    def reach(self, units: np.ndarray) -> float:
        """Half of the value's 95% interval."""
        is_known = np.isfinite(self.influence)
        return StandardError(self.influence[is_known], units[is_known]).reach

    def less(self, other: "Bracket") -> "Bracket":
        """Of a difference. The rows are the same, so most of their noise cancels."""
        value, estimate, top = self.value - other.estimate, self.estimate - other.estimate, self.top - other.value
        return Bracket(value, estimate, top, self.influence - other.influence, self.doubt or other.doubt)

    def unblurred(self, lost: "Bracket", units: np.ndarray) -> "Bracket":
        """With no blur, if as much blur again costs `lost`. Blur adds to exp(-2 I), which is the share of noise."""
        likely, most = (max(0.0, lost.value + side * lost.reach(units) / 2) for side in (-1, 0))
        estimate, kept = self.estimate + likely, 2 - math.exp(2 * most)
        if kept <= 0:
            return self._replace(estimate=estimate, doubt="The rows are too few to learn what `given` does sharply")
        return self._replace(estimate=estimate, top=max(estimate, self.top - math.log(kept) / 2))


def bracket(
    held_out: np.ndarray, influence: np.ndarray, optimistic: np.ndarray, share: float, units: np.ndarray, doubt: str
) -> Bracket:
    """From each row's scores (N,), which are NaN where it has none."""
    gaps = optimistic - held_out  # of the same row, which takes that row's luck out of the difference
    gap = float(np.nanmean(gaps)) if np.isfinite(gaps).any() else 0.0
    # Rows that no split tests still steady the mean.
    values = np.where(np.isnan(held_out), optimistic - gap, held_out)
    moves = np.where(np.isnan(held_out), values, influence - np.nanmean(influence) + np.nanmean(held_out))
    found = Bracket(value := float(np.nanmean(values)), value, value, moves, doubt)
    shown = max(0.0, value - found.reach(units))
    bias = min(max(0.0, share * gap), shown)  # so that overfitting alone adds nothing
    return found._replace(estimate=value + bias, top=value + 2 * bias + UNDRAWN * shown, doubt=doubt if shown else "")


def best_of(brackets: Sequence[Bracket]) -> Bracket:
    """The one that shows most on held-out rows, or one as high that is in no doubt. Its range holds all estimates.

    The first is a bound, whose doubt another can settle. The others' doubts rest on what their models left.
    """
    most = max(found.value for found in brackets)
    chosen = max(brackets, key=lambda found: (found.estimate >= most and not found.doubt, found.value))
    top = max(chosen.top, *(found.estimate for found in brackets))
    return chosen._replace(top=top, doubt=max(found.doubt for found in (chosen, *brackets[1:])))
