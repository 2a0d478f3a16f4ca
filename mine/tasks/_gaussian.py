"""Jointly Gaussian pairs, the base of many tasks."""

import numpy as np

from mine.errors import InputError
from mine.tasks._task import Sample, Task


def correlated(name: str, correlations: np.ndarray) -> Task:
    """Independent pairs (xᵢ, yᵢ) of standard normals with correlations ρᵢ. MI = -½ Σ ln(1 - ρᵢ²)."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, noise = rng.normal(size=(2, rows, len(correlations)))
        return x, correlations * x + np.sqrt(1 - correlations**2) * noise

    return Task(name, draw, lambda: 0.5 * np.log(1 / (1 - correlations**2)).sum())


def gaussian(dim: int, rho: float) -> Task:
    """`dim` independent pairs of standard normals, each with correlation `rho`."""
    if dim < 1 or not abs(rho) < 1:
        raise InputError(f"A Gaussian task needs dim >= 1 and -1 < rho < 1, but got dim={dim} and rho={rho}.")
    return correlated(f"gaussian-{dim}-{rho:g}", np.full(dim, float(rho)))
