"""The 40 tasks of Czyż, Grabowski, Vogt, Beerenwinkel and Marx, "Beyond Normal" (NeurIPS 2023).

Names are the paper's: the outermost map first, then the base distribution, its dimensions and its parameters.
"""

from functools import partial

import numpy as np
from scipy.special import digamma, gammaln, ndtr

from mine.tasks._gaussian import correlated
from mine.tasks._task import Map, Sample, Task, mapped, unchanged


def additive(width: float) -> Task:
    """x is uniform on (0, 1), and y is x plus noise that is uniform on (-width, width)."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.random((rows, 1))
        return x, x + rng.uniform(-width, width, (rows, 1))

    return Task(f"1v1-additive-{width}", draw, lambda: width - np.log(2 * width) if width <= 0.5 else 0.25 / width)


def dense(dim: int) -> Task:
    """Every two coordinates have correlation ½. Such a matrix of size n has determinant (n + 1) / 2ⁿ."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = (rng.normal(size=(rows, 1)) + rng.normal(size=(2, rows, dim))) / np.sqrt(2)
        return x, y

    return Task(f"multinormal-dense-{dim}-{dim}-0.5", draw, lambda: np.log(dim + 1) - 0.5 * np.log(2 * dim + 1))


def sparse(dim: int) -> Task:
    """The first two pairs have correlation 0.8, and the rest are noise."""
    return correlated(f"multinormal-sparse-{dim}-{dim}-2-2.0", np.where(np.arange(dim) < 2, 0.8, 0.0))


def student(dim: int, freedom: int) -> Task:
    """One Student-t vector with identity dispersion, cut in two: the halves share only their scale."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = rng.normal(size=(2, rows, dim)) / np.sqrt(rng.chisquare(freedom, (rows, 1)) / freedom)
        return x, y

    def term(extra: int) -> float:
        half = (freedom + extra) / 2
        return gammaln(half) - half * digamma(half)

    return Task(f"student-identity-{dim}-{dim}-{freedom}", draw, lambda: term(0) + term(2 * dim) - 2 * term(dim))


def to_two_modes(normal: np.ndarray, means: tuple[float, float], first_weight: float) -> np.ndarray:
    """Map standard normal values, by quantile, to a mixture of two unit normals (found by bisection)."""
    target = ndtr(normal)
    low, high = normal + min(means), normal + max(means)
    for _ in range(50):
        middle = (low + high) / 2
        below = first_weight * ndtr(middle - means[0]) + (1 - first_weight) * ndtr(middle - means[1]) < target
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def turn(values: np.ndarray, first: int, speed: float = 1.0) -> np.ndarray:
    """Rotate each row by `speed` ‖row‖² / dimension, in the plane of coordinates `first` and `first + 1`."""
    point = (values[:, first] + 1j * values[:, first + 1]) * np.exp(1j * speed * np.mean(values**2, axis=1))
    turned = values.copy()
    turned[:, first], turned[:, first + 1] = point.real, point.imag
    return turned


def roll_up(x: np.ndarray) -> np.ndarray:
    angle = 1.5 * np.pi * (1 + 2 * x)
    return np.hstack([angle * np.cos(angle), angle * np.sin(angle)]) / 21


def half_cube(values: np.ndarray) -> np.ndarray:
    return values * np.sqrt(np.abs(values))


MAPS: dict[str, tuple[Map, Map]] = {
    "normal_cdf": (ndtr, ndtr),
    "asinh": (np.arcsinh, np.arcsinh),
    "half_cube": (half_cube, half_cube),
    "spiral": (partial(turn, first=0), partial(turn, first=1)),
    "swissroll_x": (roll_up, unchanged),
    "wiggly": (
        lambda x: x + 0.4 * np.sin(x) + 0.2 * np.sin(1.7 * x + 1) + 0.03 * np.sin(3.3 * x - 2.5),
        lambda y: y - 0.4 * np.sin(0.4 * y) + 0.17 * np.sin(1.3 * y + 3.5) + 0.02 * np.sin(4.3 * y - 2.5),
    ),
}


def through(map_name: str, base: Task) -> Task:
    return mapped(f"{map_name}-{base.name}", base, *MAPS[map_name])


NORMAL = correlated("1v1-normal-0.75", np.array([0.75]))
BIMODAL = mapped(
    "1v1-bimodal-0.75",
    NORMAL,
    partial(to_two_modes, means=(0, 5), first_weight=0.3),
    partial(to_two_modes, means=(-1, 3), first_weight=0.5),
)
TASKS = [
    NORMAL,
    BIMODAL,
    additive(0.1),
    additive(0.75),
    *(through(name, NORMAL) for name in ("normal_cdf", "half_cube", "wiggly")),
    through("swissroll_x", through("normal_cdf", NORMAL)),
    *(dense(dim) for dim in (2, 3, 5, 25, 50)),
    *(sparse(dim) for dim in (2, 3, 5, 25)),
    *(student(*size) for size in ((1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (5, 2), (5, 3))),
    *(through("asinh", student(*size)) for size in ((1, 1), (2, 1), (3, 2), (5, 2))),
    *(through(name, sparse(dim)) for name in ("normal_cdf", "half_cube", "spiral") for dim in (3, 5, 25)),
    *(through("spiral", through("normal_cdf", sparse(dim))) for dim in (3, 5, 25)),
]
