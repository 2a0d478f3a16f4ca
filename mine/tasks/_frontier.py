"""Ten tasks of curved, sharp, mixed and strong dependence in many dimensions, of which a bound falls short."""

from functools import partial

import numpy as np

from mine.tasks._beyond_normal import additive, student
from mine.tasks._builders import gaussian_mixture, side_by_side, with_shared_scale
from mine.tasks._entropy import noisy_label_mi
from mine.tasks._hard import orthogonal, staircase
from mine.tasks._task import Sample, Task, mapped, unchanged

X_SEED, Y_SEED = 2001, 2002  # of the random maps, which belong to a task's definition


def warp(values: np.ndarray, seed: int) -> np.ndarray:
    """Three times: rotate, then let half of the columns shift and scale the rest. Each step can be undone."""
    rng, half = np.random.default_rng(seed), values.shape[1] // 2
    for _ in range(3):
        fixed, moved = np.hsplit(values @ orthogonal(rng, 2 * half), 2)
        hidden = np.tanh(fixed @ rng.normal(0, 1.5 / np.sqrt(half), (half, 16)))
        shift, log_scale = (hidden @ rng.normal(0, size, (16, half)) for size in (0.25, 0.1))
        values = np.hstack([fixed, shift + np.exp(log_scale) * moved])
    return values


def warped(dim: int, nats: int) -> Task:
    maps = (partial(warp, seed=seed) for seed in (X_SEED, Y_SEED))
    return mapped(f"warped-{dim}-at-{nats}", staircase(nats, dim), *maps)


def mixture(dim: int = 5, parts: int = 4) -> Task:
    """Overlapping Gaussians, each with its own rotation between x and y."""
    rng = np.random.default_rng(X_SEED)
    means, turns = rng.normal(0, 0.5, (parts, 2, dim)), np.array([orthogonal(rng, dim) for _ in range(parts)])
    return gaussian_mixture(f"mixture-{dim}-of-{parts}", means, np.full(parts, 0.85), turns)


def steered(rho: float = 0.95) -> Task:
    """y follows the first two columns of x, turned by an angle that the other four decide."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 6))
        point = (x[:, 0] + 1j * x[:, 1]) * np.exp(1.5j * np.tanh(x[:, 2:].sum(1) / 2))
        return x, rng.normal(rho * np.column_stack([point.real, point.imag]), np.sqrt(1 - rho**2))

    return Task("steered-6", draw, lambda: -np.log1p(-(rho**2)))


def letter(replaced: float = 0.3) -> Task:
    """y is a fixed cipher of x, unless it is drawn again."""
    plain, cipher = np.array(list("abcdefgh")), np.array(list("fcahbged"))

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, other = rng.integers(len(plain), size=(2, rows))
        return plain[x], cipher[np.where(rng.random(rows) < replaced, other, x)]

    return Task("letter", draw, lambda: noisy_label_mi(len(plain), replaced))


def embeddings(width: int = 384, shared: int = 32, nats: int = 4) -> Task:
    """Wide sides that share many weak directions, with a spectrum that falls as real ones do."""
    signal = staircase(nats, shared)

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = (np.hstack([side, rng.normal(size=(rows, width - shared))]) for side in signal._draw(rng, rows))
        return x, y

    def mix(values: np.ndarray, seed: int) -> np.ndarray:
        return values / np.arange(1, width + 1) ** 0.7 @ orthogonal(np.random.default_rng(seed), width)

    maps = (partial(mix, seed=seed) for seed in (X_SEED, Y_SEED))
    return mapped(f"embeddings-{width}", Task("padded", draw, lambda: nats), *maps)


TASKS = [
    mapped("gaussian-40-at-25", staircase(25, 40), unchanged, unchanged),
    *(warped(dim, nats) for dim, nats in ((4, 3), (8, 3), (8, 10))),
    with_shared_scale("student-8", staircase(3, 8), student(8, 3), freedom=3),
    mixture(),
    side_by_side("boxes-8", additive(0.4), 8),
    steered(),
    side_by_side("letters-6", letter(), 6),
    embeddings(),
]
