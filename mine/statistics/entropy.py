"""A label's entropy, which no mutual information can exceed."""

import numpy as np
from scipy.special import entr

from mine.data.variables import Table, Variable


def entropy(counts: np.ndarray) -> float:
    """In nats."""
    return float(entr(counts / counts.sum()).sum())


def entropy_ceiling(x: Variable, y: Variable) -> float | None:
    """The lowest entropy, in nats, of a side that is purely categorical. No mutual information can exceed it."""
    sides = [side for side in (x, y) if isinstance(side, Table) and side.categories and not side.numeric_names]
    counts = [np.unique(side.codes, axis=0, return_counts=True)[1] for side in sides]
    return min(map(entropy, counts), default=None)


def normalized(mi: float, y: Variable) -> float:
    """From 0 to 1: the share of a label's entropy, or else √(1 - exp(-2 mi)), a Gaussian pair's correlation."""
    if mi <= 0:
        return 0.0
    if isinstance(y, Table) and y.is_label:
        return min(1.0, mi / entropy(np.bincount(y.codes[:, 0])))
    return float(np.sqrt(-np.expm1(-2 * mi)))
