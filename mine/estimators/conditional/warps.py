"""Maps of single columns under which `given` only shifts and scales them."""

import numpy as np

from mine.estimators.conditional.location_scale import fit_scale
from mine.estimators.conditional.regression import CLEAR, FAINT, WIDTH, Basis, bends, tamed
from mine.statistics.columns import standardised
from mine.statistics.conditional import FEW, TINY


def best_warp(column: np.ndarray, rows: np.ndarray, pilot: Basis, index: np.ndarray) -> np.ndarray:
    """`column` (N, 1), its normal scores or its logarithm, whichever is likeliest on `rows`.

    For noise of any density, the log likelihood is the warped column's entropy less the noise's, plus a constant.
    The mean is fitted on `pilot`. Both it and the scale may also bend with `index` (n, 1), a first fit of the column.
    """
    curves = np.hstack([index.round(9), bends(index.round(9), range(1, FEW + 1))])
    mean, spread = pilot.extended(curves), Basis.of(np.zeros(len(rows), np.int64)).extended(curves)
    plain, free = standardised(column), 1 - mean.leverage[:, 0]
    if mean.residuals(plain[rows]).std() < TINY or free.mean() < 0.25:
        return plain
    warps = [(plain, 0.0), (tamed(plain, 0), 2 * CLEAR)]  # with the χ² that each must gain
    if column.min() > 0:
        warps.append((standardised(np.log(column)), FAINT))
    deviances = []
    for warped, penalty in warps:
        left = mean.residuals(warped[rows]) / np.sqrt(np.maximum(free, TINY))[:, None]
        fixed, scaled = (_entropy((left / scale)[free > 0.25]) for scale in (1, fit_scale([spread], left)[0]))
        deviances.append(2 * len(rows) * (min(fixed, scaled + CLEAR / len(rows)) - _entropy(warped[rows])) + penalty)
    return warps[int(np.argmin(deviances))][0]


def _entropy(values: np.ndarray) -> float:
    """Up to a constant, from the spacings of the order statistics (Vasicek, 1976)."""
    ordered, reach = np.sort(values, axis=None), round(len(values) ** (1 / 3))
    padded = np.pad(ordered, reach, mode="edge")
    return float(np.log(padded[2 * reach :] - padded[: -2 * reach] + TINY * ordered.std()).mean())


def unwrapped(columns: np.ndarray, asked: int) -> np.ndarray:
    """Angles, relative to a later column, if one of the first `asked` follows it across the ends of its range.

    All columns of that range are taken to be angles. For each value of the reference, the map is one to one.
    """
    spans, best, found = np.ptp(columns, axis=0), 0.5, columns
    for at in range(asked, min(asked + WIDTH, len(spans))):
        alike = np.flatnonzero(np.abs(spans - spans[at]) < spans[at] / np.sqrt(len(columns)))[: 2 * WIDTH]
        period, others = spans[alike].max() * (1 + 2 / len(columns)), alike[alike != at]
        differences = columns[:, others] - columns[:, [at]]
        relative = _wrapped(differences, period)
        loose = np.minimum(differences.std(0), _wrapped(columns[:, others], period).std(0))
        ratios = (relative.std(0) + TINY * period) / (loose + TINY * period)
        if (ratio := ratios[others < asked].min(initial=1)) < best:
            best, found = ratio, columns.copy()
            found[:, others] = relative
    return found


def _wrapped(angles: np.ndarray, period: float) -> np.ndarray:
    """Within half a period of their circular mean."""
    turns = np.exp(2j * np.pi * angles / period)
    return np.angle(turns * turns.mean(0).conj()) * period / (2 * np.pi)
