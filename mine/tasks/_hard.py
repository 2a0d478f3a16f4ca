"""Twelve tasks with much information, many dimensions, no correlation, or many classes."""

from functools import partial

import numpy as np
from scipy.special import comb

from mine.tasks._entropy import mixture_entropy, normal_channel_mi, normal_entropy, normal_nodes
from mine.tasks._gaussian import correlated
from mine.tasks._task import Sample, Task, mapped, unchanged

# The random maps belong to a task's definition, so they have seeds of their own.
ROTATION_SEED, X_EMBEDDING_SEED, Y_EMBEDDING_SEED = 1001, 1002, 1003


def staircase(nats: int, dim: int = 20) -> Task:
    """Gaussian pairs that share `nats` equally."""
    return correlated(f"staircase-gaussian-{nats}", np.full(dim, np.sqrt(-np.expm1(-2 * nats / dim))))


def orthogonal(rng: np.random.Generator, size: int) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(size, size))).Q


def cube(values: np.ndarray) -> np.ndarray:
    return values**3


def cube_and_rotate(values: np.ndarray) -> np.ndarray:
    return cube(values) @ orthogonal(np.random.default_rng(ROTATION_SEED), values.shape[1])


def embed(latent: np.ndarray, seed: int, width: int = 256) -> np.ndarray:
    """A random two-layer network. Both layers have full rank and both activations increase: it is one-to-one."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(scale=latent.shape[1] ** -0.5, size=(latent.shape[1], width))
    hidden = 2 * np.tanh(latent @ weight + rng.normal(size=width))
    return np.logaddexp(0, hidden @ orthogonal(rng, width))


def embedded(nats: int) -> Task:
    x_map, y_map = partial(embed, seed=X_EMBEDDING_SEED), partial(embed, seed=Y_EMBEDDING_SEED)
    return mapped(f"embedded-4-in-256-{nats}", staircase(nats, dim=4), x_map, y_map)


def crossed(dim: int = 3, rho: float = 0.9) -> Task:
    """Each pair has correlation +rho or -rho by a hidden coin, so its scatter plot is an X."""
    noise = np.sqrt(1 - rho**2)

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, dim))
        return x, rng.normal(rho * x * rng.choice([-1, 1], x.shape), noise)

    def truth() -> float:
        nodes, weights = normal_nodes(200)
        given_x = [mixture_entropy([-rho * x, rho * x], noise) for x in nodes]
        return dim * (normal_entropy(1.0) - weights @ given_x)

    return Task(f"crossed-{dim}", draw, truth)


def byte_leak() -> Task:
    """A power trace of 32 channels, one of which holds the Hamming weight of a byte. The byte is a text label."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        byte = rng.integers(256, size=rows)
        trace = rng.normal(size=(rows, 32))
        trace[:, 7] += np.bitwise_count(byte)
        return trace, np.char.mod("0x%02x", byte)

    ones = np.arange(9)
    return Task("byte-leak", draw, lambda: normal_channel_mi(ones, 1.0, comb(8, ones)))


TASKS = [
    *(staircase(nats) for nats in (2, 6, 10)),
    *(mapped(f"staircase-cubic-{nats}", staircase(nats), unchanged, cube) for nats in (2, 6, 10)),
    *(mapped(f"rotated-cubic-{nats}", staircase(nats), unchanged, cube_and_rotate) for nats in (2, 6)),
    embedded(1),
    embedded(4),
    crossed(),
    byte_leak(),
]
