"""Strong dependence, built in other ways than the frontier suite. Never tune the defaults on these."""

from functools import partial

import numpy as np
from scipy.special import gammaln, i0, i1, ndtr

from mine.tasks._builders import gaussian_mixture, side_by_side
from mine.tasks._entropy import midpoints, normal_density, normal_nodes, table_mi
from mine.tasks._hard import orthogonal, staircase
from mine.tasks._task import Sample, Task, mapped, unchanged


def rotate(values: np.ndarray, seed: int = 3001) -> np.ndarray:
    return values @ orthogonal(np.random.default_rng(seed), values.shape[1])


def leaky_network(values: np.ndarray, seed: int) -> np.ndarray:
    for layer in range(2):
        values = rotate(values, seed + layer)
        values = np.maximum(values, 0.4 * values)
    return rotate(values, seed + 2)


def polar(values: np.ndarray) -> np.ndarray:
    points = values[:, ::2] + 1j * values[:, 1::2]
    return np.hstack([np.abs(points), np.angle(points)])


def laplace_noise(scale: float = 0.3) -> Task:
    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=rows)
        return x, rng.laplace(x, scale)

    def truth() -> float:
        x, y = midpoints(-7, 7, 900)[:, None], midpoints(-10, 10, 2001)
        return table_mi(normal_density(x) * np.exp(-np.abs(y - x) / scale))

    return Task("laplace-noise", draw, truth)


def exposure(gain: float = 8.0) -> Task:
    """y counts events at a rate that is proportional to an exponential x."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.exponential(size=rows)
        return x, rng.poisson(gain * x)

    def truth() -> float:
        x, y = midpoints(0, 16, 6000)[:, None], np.arange(200)
        return table_mi(np.exp(y * np.log(gain * x) - (gain + 1) * x - gammaln(y + 1)))

    return Task("exposure", draw, truth)


def phase(concentration: float = 8.0) -> Task:
    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(-np.pi, np.pi, rows)
        return x, rng.vonmises(x, concentration)

    return Task(
        "phase", draw, lambda: concentration * i1(concentration) / i0(concentration) - np.log(i0(concentration))
    )


def bit(x_noise: float = 0.1, y_noise: float = 0.4) -> Task:
    """Two noisy readings of one sign. A Gaussian formula would find more than there is."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        sign = rng.choice([-1.0, 1.0], rows)
        return rng.normal(sign, x_noise), rng.normal(sign, y_noise)

    def truth() -> float:
        grid = midpoints(-4, 4, 800)
        joint = np.outer(normal_density(grid - 1, x_noise), normal_density(grid - 1, y_noise))
        return table_mi(joint + joint[::-1, ::-1])

    return Task("bit", draw, truth)


def rounded(noise: float = 0.3) -> Task:
    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=rows)
        return x, np.floor(rng.normal(x, noise))

    def truth() -> float:
        nodes, weights = normal_nodes()
        return table_mi(weights[:, None] * np.diff(ndtr((np.arange(-9, 10) - nodes[:, None]) / noise)))

    return Task("rounded", draw, truth)


TASKS = [
    mapped("rotated-laplace-12", side_by_side("", laplace_noise(), 12), unchanged, rotate),
    mapped("leaky-network-6", staircase(6, 6), *(partial(leaky_network, seed=seed) for seed in (3010, 3020))),
    mapped("polar-8", staircase(5, 8), unchanged, polar),
    side_by_side("exposures-10", exposure(), 10),
    side_by_side("phases-4", phase(), 4),
    side_by_side("bits-32", bit(), 32),
    side_by_side("rounded-6", rounded(), 6),
    gaussian_mixture("one-sign-12", np.zeros((2, 2, 12)), np.array([-0.8, 0.8]), np.tile(np.eye(12), (2, 1, 1))),
]
