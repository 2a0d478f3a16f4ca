"""Conditional information from any estimator, by the chain rule.

    I(x; y | z) = I(x, z; y) - I(z; y) = I(x; y, z) - I(x; z)

Both terms use the same splits, so most of their noise cancels. If the smaller term misses some of what z tells, x
stands in for z in the larger, and that reads as information. So `conditional/` first takes out what z explains.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mine.data.tables import join
from mine.data.variables import Pairs, Table
from mine.errors import InputError, Notice
from mine.estimators.cross_fit import Estimate
from mine.health.summaries import joined
from mine.training.runtime import Runtime

_NO_GUARANTEE = (
    "Conditional information is estimated as a difference of two {}: it can be too high as well as too low. Check a "
    "finding with preset=thorough, which tightens both."
)
_REWORDED = {
    "saturated": "One of the two terms is at the limit of what these rows can show, so their difference is "
    "unreliable. Use more rows, or condition on columns that tell less.",
    "undertrained": "One of the two terms was still rising when training ended, so their difference is "
    "unreliable. Raise training.max_steps, or use a slower preset.",
}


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


def difference(
    estimate: Callable[[Pairs, Runtime], Estimate], both: Sequence[Pairs], runtime: Runtime, is_bound: bool
) -> Estimate:
    """The folds and curves are the larger term's. No one critic scores the difference."""
    whole = estimate(both[0], runtime)
    part = estimate(both[1], runtime.for_later_fit("given", prefix="given_"))
    messages = {own.code: _REWORDED.get(own.code, own.message) for own in (*part.warnings, *whole.warnings)}
    what = "lower bounds, which is itself no bound" if is_bound else "estimates"
    messages["difference_of_bounds"] = _NO_GUARANTEE.format(what)
    warnings = [Notice(code, message) for code, message in messages.items()]
    return replace(whole, warnings=warnings, health=joined([whole.health, part.health]), critic=None, less=part)
