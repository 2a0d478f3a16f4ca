"""How many of its last values a series needs before older ones tell nothing more."""

import numpy as np

from mine.data.variables import Table
from mine.estimators.conditional.explain import read
from mine.estimators.conditional.location_scale import log_sizes
from mine.estimators.conditional.regression import (
    CLEAR,
    FAINT,
    Basis,
    Regressors,
    backward,
    bends,
    forward,
    select_terms,
)
from mine.statistics.columns import leading, standardised
from mine.statistics.conditional import FEW, TINY


def needed_history(y: Table, past: list[Table], clock: np.ndarray) -> int:
    """`past` has y one step before, two steps before, and so on. Both y's level and its spread count."""
    sides, constant = read(y, *past, asked=1), Basis.of(np.zeros(len(y), np.int64))
    now, *older = (leading(side.columns, FEW) for side in sides)
    # Of angles, the one that the others were taken relative to is needed. It alone kept its values.
    same = [(side.numbers == then.numeric[:]).all(0).sum() for side, then in zip(sides[1:], past, strict=True)]
    history = 1 + int(np.argmax(same))
    curves = [np.hstack([bends(then, range(1, FEW + 1)), then * older[0][:, :1]]) for then in older]
    while history < len(past):
        near = standardised(np.hstack([clock, *older[:history]]))
        given = Regressors(near, near[:, :0], near, np.arange(len(y)), in_time=False)
        # A wave in time can stand in for a far memory, and the other way round. So they compete.
        lines, terms = [select_terms(constant, given, now).clear, *older[history:]], np.hstack(curves[history:])
        model = constant.extended(near, *curves[:history])
        left = model.extended(lines[0]).residuals(now)
        aims = np.hstack([now / np.maximum(left.std(0), TINY), log_sizes(left)])
        chosen = forward(model.extended(*lines), terms, aims)
        steps = np.repeat(np.arange(len(lines)), [part.shape[1] for part in lines])
        # A step too many costs little, and one too few can read as transfer. So near lines need little evidence.
        least = np.r_[np.where(steps, FAINT / 2 * (1 + np.log(steps.clip(1))), CLEAR), np.full(len(chosen), CLEAR)]
        steps = np.r_[steps, np.repeat(np.arange(1, len(lines)), [c.shape[1] for c in curves[history:]])[chosen]]
        kept = backward(model, np.hstack([*lines, terms[:, chosen]]), aims, given, least)[0]
        if not steps[kept].any():
            break
        history += int(steps[kept].max())
    return history
