"""Conditional information from any estimator, by the chain rule.

    I(x; y | z) = I(x, z; y) - I(z; y) = I(x; y, z) - I(x; z)

Both terms use the same splits, so most of their noise cancels. If the smaller term misses some of what z tells, x
stands in for z in the larger, and that reads as information. So `conditional/` first takes out what z explains.
"""

from dataclasses import replace

from mine.data.tables import join
from mine.data.variables import Pairs, Table, Variable
from mine.errors import InputError
from mine.statistics.residuals import Explained, Residuals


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
