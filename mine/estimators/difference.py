"""Conditional information from any estimator, by the chain rule.

    I(x; y | z) = I(x, z; y) - I(z; y) = I(x; y, z) - I(x; z)

Both terms use the same splits, so most of their noise cancels. If the smaller term misses some of what z tells, x
stands in for z in the larger, and that reads as information. So z comes with what it predicts of x and of y.
"""

from dataclasses import replace

import numpy as np

from mine.data.sample import combined
from mine.data.tables import join
from mine.data.variables import Pairs, Table, Variable
from mine.errors import InputError
from mine.statistics.residuals import Explained, Residuals


def with_predictions(pairs: Pairs, found: Residuals) -> Pairs:
    """`given` gains functions of itself, and loses the labels of groups, which no held-out group shares."""
    given, groups = pairs.given, pairs.groups
    assert given is not None
    columns = [found.x.fitted, found.y.fitted]
    if found.leverage.max() > 0.5 > found.leverage.min():  # a prediction from few rows lies closer to each
        columns.append(found.leverage[:, None])
    kept = [at for at, own in enumerate(given.codes.T) if groups is None or combined(own, groups).max() > own.max()]
    given = replace(
        given,
        codes=given.codes[:, kept],
        categorical_names=tuple(given.categorical_names[at] for at in kept),
        categories=tuple(given.categories[at] for at in kept),
    )
    pairs = replace(pairs, given=join(given, _table(np.hstack(columns), "predicted")))
    if pairs.time_gap is None:
        return pairs
    # A trend takes held-out rows beyond all that was trained on. To subtract a function of z changes no information.
    return replace(pairs, x=_less_prediction(pairs.x, found.x), y=_less_prediction(pairs.y, found.y))


def _less_prediction(side: Variable, found: Explained) -> Variable:
    is_numbers = isinstance(side, Table) and side.numeric_names and not side.categorical_names
    return _table(found.errors, "error") if is_numbers and found.errors is not None else side


def _table(numbers: np.ndarray, name: str) -> Table:
    names = tuple(f"{name}[{at}]" for at in range(numbers.shape[1]))
    return Table(numbers, names, np.empty((len(numbers), 0), np.int64), (), (), input_names=names)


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
