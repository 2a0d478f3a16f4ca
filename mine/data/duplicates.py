"""Are many rows near-copies of a few others?

Among independent rows of local dimension m, with dₖ the distance to a row's k-th neighbour, the spacings
m · k · log(dₖ₊₁ / dₖ) are standard exponential whatever the density. Copies show as one huge spacing,
where a row's own cluster ends.
"""

import numpy as np

from mine.data.sample import SampledColumn, combined

PROBES = 96
NEIGHBOURS = 128
MIN_SPACING = 10.0  # a standard exponential exceeds this once in 22,000 draws
MIN_JUMP = 1.6  # and the next row must be this much further, for the cluster to matter
MIN_SHARE = 0.15
MIN_CLUSTERS = 32  # fewer and larger clusters are a mixture, not repetition


def duplicated_share(features: list[SampledColumn]) -> float:
    """The share of rows that lie in small, tight clusters, or 0 if it is not clearly above chance."""
    measured = _measurements(features)
    if not measured:
        return 0.0
    rows = len(measured[0].codes)
    # Discrete values repeat honestly, so only rows that agree in all of them are compared.
    cells = combined(np.zeros(rows, np.int64), *(f.codes for f in features if not any(f is m for m in measured)))
    sides = [[feature for feature in measured if feature.side == side] for side in "xy"]
    rng = np.random.default_rng(0)
    for space in [measured, *(side for side in sides if 2 < len(side) < len(measured))]:
        # Ranks among the distinct values: ordinary ranks would open an empty band around every point mass.
        points = np.stack([feature.codes / feature.codes.max() for feature in space], axis=1)
        share = _clustered_share(points, cells, rng)
        # Clusters that survive shuffling each column come from the columns' own lumps.
        if share > MIN_SHARE and share - _clustered_share(rng.permuted(points, axis=0), cells, rng) > MIN_SHARE:
            return share
    return 0.0


def _measurements(features: list[SampledColumn]) -> list[SampledColumn]:
    """The columns in which two independent rows would hardly ever agree."""
    graded = [feature for feature in features if feature.levels is not None and len(feature.levels) >= 10]
    if len(graded) >= 4 and sum(np.log(f.codes.max() + 1) for f in graded) > 2.5 * np.log(len(graded[0].codes)):
        return graded  # each may be rounded, but together they tell rows apart
    return [feature for feature in graded if _is_continuous(feature)]


def _is_continuous(feature: SampledColumn) -> bool:
    assert feature.levels is not None
    if len(feature.levels) > 0.6 * len(feature.codes):
        return True
    # Repeated measurements have irregular steps between their values; counts and rounded values do not.
    steps = np.diff(feature.levels.astype(np.float64))
    irregular = np.median(np.abs(np.diff(np.log(steps)))) > 0.75
    return bool(len(steps) >= 30 and irregular and np.median(np.bincount(feature.codes)) > 1)


def _clustered_share(points: np.ndarray, cells: np.ndarray, rng: np.random.Generator) -> float:
    rows = len(points)
    probes = rng.choice(rows, min(rows, PROBES), replace=False)
    norms = (points**2).sum(axis=1)
    squares = points[probes] @ (-2 * points.T)
    squares += norms
    if cells.any():
        squares[cells[probes, None] != cells] = np.inf
    count = min(NEIGHBOURS, rows // 4)
    nearest = np.sort(np.partition(squares, count + 1, axis=1)[:, : count + 2], axis=1)[:, 1:] + norms[probes, None]
    resolution = 1e-3 / rows**2  # stands for an exact copy: a thirtieth of the least step in rank
    with np.errstate(invalid="ignore"):
        jumps = np.diff(np.log(np.maximum(nearest, resolution)), axis=1) / 2
    return float(np.mean([_ends_a_cluster(row[np.isfinite(row)], rows // MIN_CLUSTERS) for row in jumps]))


def _ends_a_cluster(jumps: np.ndarray, largest: int) -> bool:
    if len(jumps) < 8:
        return False
    spacings = jumps * np.arange(1, len(jumps) + 1)
    # The median ignores the few huge spacings, and means of four smooth over the ties that ranks cause.
    typical = np.median(spacings[: len(spacings) // 4 * 4].reshape(-1, 4).mean(axis=1))
    dimension = 1 / np.clip(typical, 1 / 32, 1)
    return bool(((dimension * spacings > MIN_SPACING) & (jumps > np.log(MIN_JUMP)))[: max(1, largest - 1)].any())
