"""Entropies in nats, by sums and by quadrature on even grids, from which the tasks' true values are made."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr


def normal_density(values: ArrayLike, scale: ArrayLike = 1.0) -> np.ndarray:
    return np.exp(-0.5 * np.divide(values, scale) ** 2) / np.multiply(scale, np.sqrt(2 * np.pi))


def normal_entropy(scale: ArrayLike) -> np.ndarray:
    return 0.5 * np.log(2 * np.pi * np.e * np.square(scale))


def midpoints(low: float, high: float, count: int) -> np.ndarray:
    return low + (high - low) * (np.arange(count) + 0.5) / count


def normal_nodes(count: int = 600) -> tuple[np.ndarray, np.ndarray]:
    """Nodes z and weights w with Σ w f(z) = E f(Z), for a standard normal Z and a smooth f."""
    nodes = midpoints(-7, 7, count)
    weights = normal_density(nodes)
    return nodes, weights / weights.sum()


def entropy(probabilities: ArrayLike) -> float:
    """-Σ p ln p, over every entry."""
    return float(entr(probabilities).sum())


def table_mi(joint: np.ndarray) -> float:
    """The mutual information between the row and the column of a table of weights.

    A smooth density on an even grid is such a table, because the cell sizes cancel.
    """
    joint = joint / joint.sum()
    return entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint)


def mixture_entropy(means: ArrayLike, scales: ArrayLike, weights: ArrayLike = 1.0) -> float:
    """The differential entropy of Σ w N(mean, scale²). The weights need not sum to 1."""
    mean, scale, weight = np.broadcast_arrays(means, scales, weights)
    step = scale.min() / 4
    grid = np.arange((mean - 8 * scale).min(), (mean + 8 * scale).max(), step)
    density = normal_density(grid[:, None] - mean, scale) @ (weight / weight.sum())
    return entropy(density) * step


def normal_channel_mi(means: ArrayLike, scales: ArrayLike, weights: ArrayLike = 1.0) -> float:
    """I(x; y) = h(y) - h(y | x), where x takes its i-th value with weight wᵢ and then y ~ N(meanᵢ, scaleᵢ²)."""
    mean, scale, weight = np.broadcast_arrays(means, scales, weights)
    return mixture_entropy(mean, scale, weight) - float(np.average(normal_entropy(scale), weights=weight))


def noisy_label_mi(classes: int, replaced: float) -> float:
    """I(label; copy) for a uniform label whose copy is redrawn uniformly with probability `replaced`."""
    return table_mi((1 - replaced) * np.eye(classes) + replaced / classes)


def radial_entropy(radii: np.ndarray, density: np.ndarray) -> float:
    """The differential entropy of a round density on the plane, from its values at evenly spaced radii."""
    return float((entr(density) * 2 * np.pi * radii).sum() * (radii[1] - radii[0]))
