"""Kinds of dependence that no map of a Gaussian gives: sharp, periodic, multimodal, discrete, or hidden in noise."""

import numpy as np
from scipy.special import gammaln, i0e, ndtr

from mine.tasks._entropy import (
    entropy,
    midpoints,
    mixture_entropy,
    noisy_label_mi,
    normal_channel_mi,
    normal_density,
    normal_nodes,
    radial_entropy,
    table_mi,
)
from mine.tasks._gaussian import gaussian
from mine.tasks._task import Map, Sample, Task


def checkerboard(squares: int = 6) -> Task:
    """Uniform on the black squares of a board: one bit."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(0, squares, (rows, 1))
        return x, 2 * rng.integers(squares // 2, size=x.shape) + np.floor(x) % 2 + rng.random(x.shape)

    return Task("checkerboard", draw, lambda: np.log(2))


def sawtooth(teeth: int = 3, width: float = 0.2) -> Task:
    """y = (teeth · x + uniform noise) mod 1, with x uniform."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.random((rows, 1))
        return x, (teeth * x + rng.uniform(0, width, x.shape)) % 1

    return Task("sawtooth", draw, lambda: -np.log(width))


def sine(periods: int = 8, noise: float = 0.3) -> Task:
    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.random((rows, 1))
        return x, rng.normal(np.sin(2 * np.pi * periods * x), noise)

    return Task("sine", draw, lambda: normal_channel_mi(np.sin(midpoints(0, 2 * np.pi, 200)), noise))


def ring(noise: float = 0.1) -> Task:
    """The two coordinates of a noisy point on the unit circle."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        angle = rng.uniform(0, 2 * np.pi, (rows, 1))
        return rng.normal(np.cos(angle), noise), rng.normal(np.sin(angle), noise)

    def truth() -> float:
        radii = midpoints(0, 1 + 8 * noise, 2000)
        density = np.exp(-0.5 * ((radii - 1) / noise) ** 2) * i0e(radii / noise**2) / (2 * np.pi * noise**2)
        return 2 * mixture_entropy(np.cos(midpoints(0, 2 * np.pi, 400)), noise) - radial_entropy(radii, density)

    return Task("ring", draw, truth)


def clusters(noise: float = 0.25) -> Task:
    """Eight round clusters, one in each row and each column of a grid, in no order."""
    heights = np.array([3, 6, 0, 5, 1, 7, 4, 2])

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        cluster = rng.integers(len(heights), size=(rows, 1))
        return rng.normal(cluster, noise), rng.normal(heights[cluster], noise)

    def truth() -> float:
        bumps = normal_density(midpoints(-2, 9, 300)[:, None] - np.arange(len(heights)), noise)
        return table_mi(bumps @ bumps[:, heights].T)

    return Task("clusters", draw, truth)


def spread(reach: float = 2.0) -> Task:
    """y ~ N(0, e²ˣ) with x uniform: x sets the spread of y and nothing else."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(-reach, reach, (rows, 1))
        return x, rng.normal(0, np.exp(x))

    return Task("spread", draw, lambda: normal_channel_mi(0.0, np.exp(midpoints(-reach, reach, 500))))


def delay(scale: float = 0.3) -> Task:
    """y = x + exponential noise, in each of two dimensions: an edge on one side and a tail on the other."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 2))
        return x, x + rng.exponential(scale, x.shape)

    def truth() -> float:
        delays = midpoints(0, 30 * scale, 3000)
        weights = np.exp(-delays / scale)
        return 2 * (mixture_entropy(delays, 1.0, weights / weights.sum()) - 1 - np.log(scale))

    return Task("delay", draw, truth)


def product(noise: float = 0.3) -> Task:
    """y = x₁x₂ + noise, beside two idle columns. Given x₁ alone, y is N(0, x₁² + noise²)."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 4))
        return x, rng.normal(x[:, :1] * x[:, 1:2], noise)

    def truth() -> float:
        nodes, weights = normal_nodes()
        return mixture_entropy(0.0, np.hypot(nodes, noise), weights) - mixture_entropy([0.0], noise)

    return Task("product", draw, truth)


def parity(replaced: float = 0.1) -> Task:
    """A noisy label for the parity of the signs of three columns among six. No two columns say anything."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 6))
        odd = (x[:, :3] > 0).sum(axis=1) % 2
        return x, np.where(rng.random(rows) < replaced, rng.integers(2, size=rows), odd)

    return Task("parity", draw, lambda: noisy_label_mi(2, replaced))


def poisson_counts(log_mean: float = 1.0) -> Task:
    """y ~ Poisson(exp(log_mean + x)) with x standard normal: many zeros and a long tail."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 1))
        return x, rng.poisson(np.exp(log_mean + x))

    def truth() -> float:
        nodes, weights = normal_nodes()
        log_rate, count = log_mean + nodes[:, None], np.arange(3500)
        return table_mi(weights[:, None] * np.exp(count * log_rate - np.exp(log_rate) - gammaln(count + 1)))

    return Task("poisson-counts", draw, truth)


def ratings(items: int = 3, rho: float = 0.8) -> Task:
    """Gaussian pairs cut into five-point scales, so that nearly every value is tied."""
    cuts = np.array([-1.5, -0.5, 0.5, 1.5])

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = gaussian(items, rho)._draw(rng, rows)
        return 1 + np.digitize(x, cuts), 1 + np.digitize(y, cuts)

    def truth() -> float:
        nodes, weights = normal_nodes(14_000)  # every cut falls between two nodes
        given_x = np.diff(ndtr((cuts - rho * nodes[:, None]) / np.sqrt(1 - rho**2)), prepend=0, append=1)
        return items * table_mi(np.eye(5)[np.digitize(nodes, cuts)].T @ (weights[:, None] * given_x))

    return Task("ratings", draw, truth)


def zero_inflated(zeros: float = 0.4, rho: float = 0.8) -> Task:
    """Both values are exactly 0, or else they are a log-normal pair."""
    amounts = gaussian(1, rho)

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = np.exp(amounts._draw(rng, rows)) * (rng.random((rows, 1)) >= zeros)
        return x, y

    return Task("zero-inflated", draw, lambda: entropy([zeros, 1 - zeros]) + (1 - zeros) * amounts.mi)


def needle(name: str, signal: Map, noise: float, column: int) -> Task:
    """y = signal(one of a hundred normal columns) + noise."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 100))
        return x, rng.normal(signal(x[:, [column]]), noise)

    def truth() -> float:
        nodes, weights = normal_nodes()
        return normal_channel_mi(signal(nodes), noise, weights)

    return Task(name, draw, truth)


TASKS = [
    checkerboard(),
    sawtooth(),
    sine(),
    ring(),
    clusters(),
    spread(),
    delay(),
    product(),
    parity(),
    poisson_counts(),
    ratings(),
    zero_inflated(),
    needle("needle-linear", lambda x: x, noise=0.5, column=37),
    needle("needle-cosine", lambda x: np.cos(2 * x), noise=0.3, column=61),
]
