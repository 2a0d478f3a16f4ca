"""A permutation test of independence for few rows, where a critic has too little to learn from.

Each statistic is ‖Fᵀ G‖², for features F (n, d) of x and G (n, d) of y: Spearman's correlation, distance covariance
(Székely et al., 2007), and HSIC (Gretton et al., 2005). The smallest of their weighted p-values is itself ranked among
the permutations, so trying several costs little and the level is exact.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln
from scipy.stats import rankdata

from mine.data.variables import Pairs, Variable
from mine.statistics.columns import common_classes, leading, numbers_and_codes, ranks, standardised

PERMUTATIONS = 1999
WEIGHTS = np.array([0.5, 1.0, 0.5])  # distance covariance sees both monotone and curved links, so it leads
COMPONENTS = 16  # of each kernel
LANDMARKS = 200  # rows that span a kernel's features
ROWS, SHARES = (200, 1000), (0.9, 0.0)  # its share of the level falls as the critic gets rows to learn from


def joined_p_value(critic_p_value: float, pairs: Pairs, seed: int) -> float:
    """Bonferroni's rule, with shares that depend only on the number and the layout of the rows."""
    share = float(np.interp(len(pairs), ROWS, SHARES))
    if not share or not _can_permute(pairs):
        return critic_p_value
    p_value = min(1.0, critic_p_value / (1 - share))
    if p_value * share * (PERMUTATIONS + 1) <= 1:  # no permutation test could say less
        return p_value
    return min(p_value, permutation_p_value(pairs, seed) / share)


def permutation_p_value(pairs: Pairs, seed: int) -> float:
    orders = _orders(pairs, np.random.default_rng(seed))
    sides = (_features(side, len(pairs)) for side in (pairs.x, pairs.y))
    statistics = np.stack([_statistic(f, g, orders) for f, g in zip(*sides, strict=True)], 1)
    least = (rankdata(-statistics.round(8), "max", axis=0) / WEIGHTS).min(1)
    return float(np.mean(least <= least[0]))


def _statistic(f: np.ndarray, g: np.ndarray, orders: np.ndarray) -> np.ndarray:
    parts = np.array_split(orders, 20)
    return np.concatenate([np.square(f.T @ g[part]).sum((1, 2)) for part in parts]) / len(f) ** 2


def _can_permute(pairs: Pairs) -> bool:
    if pairs.groups is not None:
        alike = np.bincount(np.unique(pairs.groups, return_counts=True)[1])
        return bool(gammaln(alike + 1).sum() > np.log(PERMUTATIONS))
    # A series that wanders for a twentieth of its length has ends that do not meet, which a rotation would show.
    return pairs.time_gap is None or pairs.time_gap < len(pairs) // 20


def _orders(pairs: Pairs, rng: np.random.Generator) -> np.ndarray:
    """(orders, n), the true one first. Groups trade places with others of their size, and a series is rotated."""
    rows = np.arange(len(pairs))
    if pairs.groups is None and pairs.time_gap is not None:
        return (rows[:, None] + rows) % len(rows)
    _, group, sizes = np.unique(rows if pairs.groups is None else pairs.groups, return_inverse=True, return_counts=True)
    orders, by_group = np.tile(rows, (PERMUTATIONS + 1, 1)), np.argsort(group, kind="stable")
    for size in np.unique(sizes):
        members = by_group[sizes[group[by_group]] == size].reshape(-1, size)
        orders[1:, members] = members[rng.random((PERMUTATIONS, len(members))).argsort()]
    return orders


def _features(variable: Variable, rows: int) -> list[np.ndarray]:
    numbers, codes = numbers_and_codes(variable, np.arange(rows))
    classes = common_classes(codes)
    ranked, plain = (np.hstack([standardised(own), classes]) for own in (ranks(numbers), numbers))
    marks = np.linspace(0, rows - 1, min(rows, LANDMARKS)).astype(np.int64)
    distance, length = cdist(plain, plain[marks]), np.linalg.norm(plain, axis=1)
    kernels = (length[:, None] + length[marks] - distance, np.exp(-(distance**2) / (np.mean(distance**2) or 1)))
    return [leading(own, COMPONENTS) for own in (ranked, *(_nystrom(kernel, marks) for kernel in kernels))]


def _nystrom(kernel: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Features whose inner products are the kernel (n, landmarks)."""
    values, vectors = np.linalg.eigh(kernel[marks])
    kept = values > 1e-9 * values[-1]
    return kernel @ (vectors[:, kept] / np.sqrt(values[kept]))
