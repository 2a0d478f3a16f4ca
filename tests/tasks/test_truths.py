"""Each true value against the mean, over the sampler's own rows, of ln p(y | x) / p(y).

The densities are written here afresh. Where p(y) has no closed form it is the mean of p(y | x') over other rows x'.
"""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from mine import tasks

normal = stats.norm.pdf


def bell(y, mean, scale):
    return np.exp(-0.5 * ((y - mean) / scale) ** 2) / scale  # the constant cancels


def ring(x, y):
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    near_x, near_y = normal(x, np.cos(angles), 0.1), normal(y, np.sin(angles), 0.1)
    return (near_x * near_y).mean(1) / near_x.mean(1) / near_y.mean(1)


def clusters(x, y):
    near_x, near_y = normal(x, np.arange(8), 0.25), normal(y, [3, 6, 0, 5, 1, 7, 4, 2], 0.25)
    return (near_x * near_y).mean(1) / near_x.mean(1) / near_y.mean(1)


def ratings(x, y):
    edges = np.array([-9, -1.5, -0.5, 0.5, 1.5, 9])
    pair = stats.multivariate_normal(cov=[[1, 0.8], [0.8, 1]])
    cells = np.diff(np.diff(pair.cdf(np.dstack(np.meshgrid(edges, edges))), axis=0), axis=1)
    return (cells[x - 1, y - 1] / cells.sum(1)[x - 1] / cells.sum(0)[y - 1]).prod(1)


def zero_inflated(x, y):
    assert ((x == 0) == (y == 0)).all()
    u, v = np.log(np.where(x > 0, [x, y], 1))
    return np.where(x == 0, 1 / 0.4, normal(v, 0.8 * u, 0.6) / normal(v) / 0.6)


def terraces(x, y):
    edges = np.array([0, 0.05, 0.3, 0.4, 0.55, 0.75, 0.82, 1])
    stretch = np.argsort([4, 1, 6, 0, 3, 5, 2])[y.astype(int)]
    return ((edges[stretch] <= x) & (x < edges[stretch + 1])) / np.diff(edges)[stretch]


def branches(x, y):
    offsets = np.array([-2, 0, 2])
    return normal(y, x + offsets, 0.15).sum(1) / normal(y, offsets, np.sqrt(1 + 0.15**2)).sum(1)


def censored(x, y):
    return np.where(y == 0, 2 * stats.norm.cdf(0, x, 0.3), normal(y, x, 0.3) / normal(y, 0, np.sqrt(1.09)))


def byte_leak(x, y):
    ones = np.array([int(byte, 16).bit_count() for byte in y])
    return normal(x[:, 7], ones) / (normal(x[:, [7]], np.arange(9)) @ stats.binom.pmf(np.arange(9), 8, 0.5))


def strokes(x, y):
    _, rows, columns = (index.reshape(-1, 5) for index in np.nonzero(x[:, 0] > 0.5))
    down, across = rows[:, -1] - rows[:, 0], columns[:, -1] - columns[:, 0]
    drawn = np.select([down == 0, across == 0, across > 0], ["across", "down", "falling"], "rising")
    return np.where(drawn == y, 0.85, 0.05) / 0.25


def student(x, y):
    def density(values):
        return stats.multivariate_t(np.zeros(values.shape[1]), df=2).pdf(values)

    return density(np.hstack([x, y])) / density(x) / density(y)


def dense(x, y):
    def density(values):
        return stats.multivariate_normal(cov=(np.eye(values.shape[1]) + 1) / 2).pdf(values)

    return density(np.hstack([x, y])) / density(x) / density(y)


def additive(width):
    def ratio(x, y):
        return (abs(y - x) <= width) / (np.minimum(y + width, 1) - np.maximum(y - width, 0))

    return ratio


def correlated(*rho):
    return lambda x, y: (normal(y, rho * x, np.sqrt(1 - np.square(rho))) / normal(y)).prod(1)


def turning_ellipse(x, y):
    along = y[..., 0] * np.cos(x[..., 0]) + y[..., 1] * np.sin(x[..., 0])
    across = y[..., 1] * np.cos(x[..., 0]) - y[..., 0] * np.sin(x[..., 0])
    return bell(along, 0, 1) * bell(across, 0, 0.2)


def steered(x, y):
    angle = 1.5 * np.tanh(x[:, 2:].sum(1) / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    return correlated(0.95, 0.95)(np.stack([cos * x[:, 0] - sin * x[:, 1], sin * x[:, 0] + cos * x[:, 1]], 1), y)


def letters(x, y):
    return np.where(np.char.translate(x, str.maketrans("abcdefgh", "fcahbged")) == y, 0.3 + 0.7 * 8, 0.3).prod(1)


def correlated_student(rho, freedom):
    def ratio(x, y):
        eye = np.eye(x.shape[1])
        joint = stats.multivariate_t(shape=np.kron([[1, rho], [rho, 1]], eye), df=freedom).logpdf(np.hstack([x, y]))
        alone = stats.multivariate_t(shape=eye, df=freedom).logpdf
        return np.exp(joint - alone(x) - alone(y))

    return ratio


def rotated_laplace(x, y):
    y = y @ np.linalg.qr(np.random.default_rng(3001).normal(size=(12, 12))).Q.T
    alone = (stats.exponnorm.pdf(y, 0.3) + stats.exponnorm.pdf(-y, 0.3)) / 2
    return (stats.laplace.pdf(y, x, 0.3) / alone).prod(1)


def bits(x, y):
    near_x, near_y = normal(x[..., None], [-1, 1], 0.1), normal(y[..., None], [-1, 1], 0.4)
    return ((near_x * near_y).mean(2) / near_x.mean(2) / near_y.mean(2)).prod(1)


def rounded(x, y):
    def mass(mean, scale):
        return stats.norm.cdf(y + 1, mean, scale) - stats.norm.cdf(y, mean, scale)

    return (mass(x, 0.3) / mass(0, 1.09**0.5)).prod(1)


RATIOS = {
    "boxes-8": lambda x, y: additive(0.4)(x, y).prod(1),
    "steered-6": steered,
    "letters-6": letters,
    "student-8": correlated_student(np.sqrt(1 - np.exp(-0.75)), 3),
    "student-t-32": correlated_student(0.7, 1),
    "rotated-laplace-12": rotated_laplace,
    "exposures-10": lambda x, y: (stats.poisson.pmf(y, 8 * x) / stats.geom.pmf(y + 1, 1 / 9)).prod(1),
    "phases-4": lambda x, y: (2 * np.pi * stats.vonmises.pdf(y - x, 8)).prod(1),
    "bits-32": bits,
    "rounded-6": rounded,
    "one-sign-12": lambda x, y: (correlated(*12 * [0.8])(x, y) + correlated(*12 * [-0.8])(x, y)) / 2,
    "delay": lambda x, y: (stats.expon.pdf(y - x, scale=0.3) / stats.exponnorm.pdf(y, 0.3)).prod(1),
    "1v1-normal-0.75": correlated(0.75),
    "1v1-additive-0.1": additive(0.1),
    "1v1-additive-0.75": additive(0.75),
    "multinormal-dense-5-5-0.5": dense,
    "multinormal-sparse-3-3-2-2.0": correlated(0.8, 0.8, 0),
    "student-identity-3-3-2": student,
    "staircase-gaussian-6": correlated(*20 * [np.sqrt(1 - np.exp(-0.6))]),
    "crossed-3": lambda x, y: ((normal(y, 0.9 * x, 0.19**0.5) + normal(y, -0.9 * x, 0.19**0.5)) / 2 / normal(y)).prod(
        1
    ),
    "byte-leak": byte_leak,
    "image-strokes": strokes,
    "checkerboard": lambda x, y: 2.0 * ((np.floor(x) + np.floor(y)) % 2 == 0),
    "sawtooth": lambda x, y: ((y - 3 * x) % 1 < 0.2) / 0.2,
    "ring": ring,
    "clusters": clusters,
    "parity": lambda x, y: np.where((x[:, :3].prod(1) > 0) == y, 0.95, 0.05) / 0.5,
    "ratings": ratings,
    "zero-inflated": zero_inflated,
    "needle-linear": lambda x, y: normal(y, x[:, [37]], 0.5) / normal(y, 0, np.sqrt(1.25)),
    "terraces": terraces,
    "phase-locking": lambda x, y: 2 * np.pi * stats.vonmises.pdf(y - x @ [[1], [2]], 4),
    "branches": branches,
    "switch": lambda x, y: (
        normal(y[:, 0], np.where(x[:, 0] > 0, x[:, 1], x[:, 2]), 0.4) / normal(y[:, 0], 0, 1.16**0.5)
    ),
    "thinned-counts": lambda x, y: (stats.binom.pmf(y, x, 0.7) / stats.poisson.pmf(y, 2.8)).prod(1),
    "scrambled-codes": lambda x, y: 0.5 + 0.5 * 31 * (y == 12 * x % 31),
    "censored": censored,
    "needle-label": lambda x, y: 2 * expit(3 * x[:, 12] * (2 * y - 1)),
}

# p(y | x), up to a factor that is free of x, with the columns along the last axis.
LIKELIHOODS = {
    "sine": lambda x, y: bell(y, np.sin(16 * np.pi * x), 0.3),
    "spread": lambda x, y: bell(y, 0, np.exp(x)),
    "product": lambda x, y: bell(y[..., 0], x[..., 0] * x[..., 1], 0.3),
    "poisson-counts": lambda x, y: np.exp(y * (1 + x - np.log(y + 1)) - np.exp(1 + x) + y),
    "needle-cosine": lambda x, y: bell(y[..., 0], np.cos(2 * x[..., 61]), 0.3),
    "turning-ellipse": turning_ellipse,
    "needle-spread": lambda x, y: bell(y[..., 0], 0, np.where(abs(x[..., 83]) > 0.7, 8, 1)),
}


def assert_agrees(task, ratios):
    pointwise = np.log(ratios).ravel()
    error = pointwise.std() / np.sqrt(len(pointwise))
    assert error < 0.01 * max(1, task.mi)  # or the comparison would prove little
    assert pointwise.mean() == pytest.approx(task.mi, abs=4 * error + 1e-9)


@pytest.mark.parametrize("name", RATIOS)
def test_the_truth_is_the_mean_log_density_ratio(name):
    task = tasks.get(name)
    assert_agrees(task, RATIOS[name](*task.sample(60_000)))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_truth_matches_a_nested_monte_carlo(name):
    task, likelihood = tasks.get(name), LIKELIHOODS[name]
    ratios = []
    for seed in range(20):
        x, y = task.sample(1500, seed)
        every_pair = likelihood(x[None], y[:, None]).reshape(len(y), len(x))
        ratios.append(every_pair.diagonal() / every_pair.mean(1))
    assert_agrees(task, np.concatenate(ratios))


@pytest.mark.parametrize("suite", ["varied", "held-out", "images"])
def test_no_task_of_our_own_goes_unchecked(suite):
    assert {task.name for task in tasks.suite(suite)} <= {*RATIOS, *LIKELIHOODS}
