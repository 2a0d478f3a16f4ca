"""The five tasks of 32 + 32 columns of Chen, Ou, Weller and Gutmann (NeurIPS 2025), from their definitions."""

from functools import partial

import numpy as np

from mine.tasks._beyond_normal import additive, student, turn
from mine.tasks._builders import gaussian_mixture, side_by_side, with_shared_scale
from mine.tasks._gaussian import gaussian
from mine.tasks._task import mapped

DIM = 32
NORMAL = gaussian(DIM, 0.7)


def tail_sums(values: np.ndarray) -> np.ndarray:
    """Column j becomes Σᵢ₌ⱼ vᵢ / i, counting from 1."""
    return values / np.arange(1, DIM + 1) @ np.tri(DIM)


TASKS = [
    mapped("wrapped-gaussian-32", NORMAL, lambda x: tail_sums(np.tanh(x)), lambda y: tail_sums(np.exp(y))),
    mapped("spiral-32", NORMAL, *(partial(turn, first=first, speed=-1.57) for first in (0, 1))),
    gaussian_mixture(
        "mixture-32",
        np.multiply.outer([-0.2, -0.1, 0, 0.3, 0.4], np.ones((2, DIM))),
        np.array([-0.3, 0.5, 0.2, 0.4, 0.9]),
        np.tile(np.eye(DIM), (5, 1, 1)),
    ),
    side_by_side("smoothed-uniform-32", additive(0.225), DIM),
    with_shared_scale("student-t-32", NORMAL, student(DIM, 1), freedom=1),
]
