"""What the estimate is read against: the linear-Gaussian answer below it, and a label's entropy above it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.model.assembly import Model
from mine.preprocessing.canonical import gaussian_terms
from mine.preprocessing.columns import Cells
from mine.preprocessing.start import contrast

MAX_ROWS = 4096  # of each fold


def entropy(counts: np.ndarray) -> float:
    """In nats."""
    return float(entr(counts / counts.sum()).sum())


def entropy_ceiling(x: Variable, y: Variable) -> float | None:
    """The lowest entropy, in nats, of a side that is purely categorical. No mutual information can exceed it."""
    sides = [side for side in (x, y) if isinstance(side, Table) and side.categories and not side.numeric_names]
    counts = [np.unique(side.codes, axis=0, return_counts=True)[1] for side in sides]
    return min(map(entropy, counts), default=None)


def gaussian_estimate(model: Model, folds: Sequence[Fold]) -> float | None:
    """What canonical correlation of the ranked columns finds on the test rows, in nats."""
    x, y = model.x.variable, model.y.variable
    if not (model.guides and isinstance(x, Table) and isinstance(y, Table)):
        return None
    values = []
    for guide, fold in zip(model.guides, folds, strict=True):
        rows = fold.test[:: -(-len(fold.test) // MAX_ROWS)]
        u = guide.ranked.x(guide.x.columns(Cells.of(x, rows)))
        v = guide.ranked.y(guide.y.columns(Cells.of(y, rows)))
        if guide.x.columns.is_discrete or guide.y.columns.is_discrete:  # the formula, made for normals, would overshoot
            values.append(contrast(guide.ranked._replace(u=u, v=v)))
        else:
            values.append(float(gaussian_terms(u, v, guide.ranked.correlations).sum(1).mean()))
    return float(np.mean(values))
