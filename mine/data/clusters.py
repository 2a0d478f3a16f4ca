"""Many tight clusters of rows. They may be undeclared subjects or a true mixture: the data cannot tell.

Ward's merges shrink smoothly in size as the clusters get more, unless they fall off a cliff at the true number.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.special import ndtri

from mine.data.sample import SampledColumn, combined, sample_columns
from mine.data.variables import Pairs

MIN_CLUSTERS = 12  # fewer are a mixture
MIN_CLIFF = 1.5  # times the usual fall in the merges' heights, which depends on the dimension
SAMPLE = 600  # rows that Ward's method sees
LINKS = 8  # neighbours through which a row can join its cluster


def suspected_groups(pairs: Pairs) -> np.ndarray | None:
    """(N,) codes of clusters that would leak across a random split if they were subjects, or None."""
    if pairs.declared_independent or not pairs.are_independent:
        return None
    groups = _groups(sample_columns(pairs))
    return groups if groups is None or len(groups) == len(pairs) else _groups(sample_columns(pairs, len(pairs)))


def _groups(columns: list[SampledColumn]) -> np.ndarray | None:
    rng = np.random.default_rng(0)
    graded = [column for column in columns if column.levels is not None and len(column.levels) >= MIN_CLUSTERS]
    if len(graded) < 2:
        return None
    # Normal scores tame long tails. Ties are spread at random, or rounding and point masses would make clusters.
    ties = np.array([np.bincount(column.codes)[column.codes] for column in graded]).T
    ranks = np.array([column.ranks for column in graded]).T
    points = ndtri(ranks + ties * rng.uniform(-0.5, 0.5, ties.shape) / len(ties))
    is_x = np.array([column.side == "x" for column in graded])
    for space in [points, *(points[:, side] for side in (is_x, ~is_x) if 1 < side.sum() < len(side))]:
        groups = _clusters(space, rng)
        sides = ([column for column in columns if column.side == side] for side in "xy")
        if groups is not None and groups.max() + 1 >= MIN_CLUSTERS and not any(_explains(s, groups) for s in sides):
            return groups
    return None


def _clusters(points: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Large clusters show in a random sample of the rows, and small ones among the rows around one point."""
    sample = points[rng.permutation(len(points))[:SAMPLE]]
    labels = _cut_at_cliff(sample)
    if labels is not None and (len(points) <= SAMPLE or labels.max() < SAMPLE / 4):
        return np.unique(vq(points, _centres(sample, labels))[0], return_inverse=True)[1]
    patch = points[np.argsort(np.square(points - sample[0]).sum(1))[:SAMPLE]]
    if len(points) <= SAMPLE or (labels := _cut_at_cliff(patch)) is None:
        return None
    radius = np.quantile(pdist(patch)[pdist(labels[:, None]) == 0], 0.9)  # of the distances within clusters
    near = KDTree(points).query(points, LINKS, eps=1, distance_upper_bound=radius)[1]
    rows, links = np.nonzero(near < len(points))
    return connected_components(coo_array((np.ones(len(rows)), (rows, near[rows, links])), (len(near),) * 2))[1]


def _cut_at_cliff(points: np.ndarray) -> np.ndarray | None:
    tree = ward(points)
    heights = np.log(tree[::-1, 2] + 1e-9)  # entry k is of the merge that leaves k + 1 clusters
    middles = np.arange(MIN_CLUSTERS - 1, int(0.9 * len(points)))
    widths = np.minimum(middles + 1, len(points) - middles - 1) // 5
    falls = heights[middles - widths] - heights[middles + widths]
    best = falls.argmax()
    if falls[best] - np.median(falls[: len(falls) // 2]) < np.log(MIN_CLIFF):
        return None
    window = middles[best] + np.arange(-widths[best], widths[best])
    labels = fcluster(tree, window[(heights[window] - heights[window + 1]).argmax()] + 2, "maxclust") - 1
    return None if _are_slices(points, labels) else labels


def _are_slices(points: np.ndarray, labels: np.ndarray) -> bool:
    """A few clusters, all cut along a column of noise, make a cliff too. Without that column, the slices coincide."""
    centres = _centres(points, labels)
    variances = np.square(points - centres[labels]).mean(0)
    tight = np.argsort(variances)[:-1]
    apart = KDTree(centres[:, tight]).query(centres[:, tight], [2])[0]
    return len(tight) > 1 and bool(np.median(apart) ** 2 < variances[tight].sum() / 2)


def _centres(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(labels, column) for column in points.T]).T / np.bincount(labels)[:, None]


def _explains(side: list[SampledColumn], groups: np.ndarray) -> bool:
    """Whether the side is discrete, and rows that agree in it are mostly of one cluster."""
    if not side or min(column.grid for column in side) < 0.5:
        return False
    value = combined(*(column.codes for column in side))
    alike, together = (np.square(np.bincount(codes)).sum() - len(codes) for codes in (value, combined(value, groups)))
    return bool(together > alike / 2)
