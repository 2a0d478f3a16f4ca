"""Ways to make a task of much information out of simple ones."""

import numpy as np
from scipy.special import logsumexp

from mine.tasks._task import Sample, Task

TRUTH_ROWS = 200_000  # of a Monte Carlo truth, whose standard error is then about 0.005 nats, or 0.02 at 30 columns


def side_by_side(name: str, base: Task, copies: int) -> Task:
    """Independent copies of a task with one column a side. Their information adds."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = base._draw(rng, rows * copies)
        return x.reshape(rows, copies), y.reshape(rows, copies)

    return Task(name, draw, lambda: copies * base.mi)


def with_shared_scale(name: str, gaussian: Task, identity: Task, freedom: int) -> Task:
    """The Student-t with this Gaussian's dispersion. It adds what the `identity` Student-t of that size holds."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = gaussian._draw(rng, rows)
        scale = np.sqrt(rng.chisquare(freedom, (rows, 1)) / freedom)
        return x / scale, y / scale

    return Task(name, draw, lambda: gaussian.mi + identity.mi)


def gaussian_mixture(name: str, means: np.ndarray, correlations: np.ndarray, turns: np.ndarray) -> Task:
    """In the k-th of K equal parts, x - μₖ and y - νₖ are standard normal, with cross-covariance ρₖ Rₖ.

    `means` is (K, 2, D), `correlations` (K,), and `turns` (K, D, D) orthogonal.
    """
    noise = np.sqrt(1 - correlations**2)

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        part = rng.integers(len(means), size=rows)
        x, y = rng.normal(size=(2, rows, means.shape[2]))
        for k, turn in enumerate(turns):
            y[part == k] = correlations[k] * x[part == k] @ turn + noise[k] * y[part == k]
        return x + means[part, 0], y + means[part, 1]

    def truth() -> float:
        x, y = draw(np.random.default_rng(0), TRUTH_ROWS)
        terms = []
        for (x_mean, y_mean), rho, scale, turn in zip(means, correlations, noise, turns, strict=True):
            u, v = x - x_mean, y - y_mean
            of_x, of_y, of_noise = (-0.5 * np.square(own).sum(1) for own in (u, v, (v - rho * u @ turn) / scale))
            terms.append([of_x + of_noise - len(turn) * np.log(scale), of_x, of_y])
        joint, of_x, of_y = logsumexp(terms, axis=0)
        return np.mean(joint - of_x - of_y) + np.log(len(means))

    return Task(name, draw, truth)
