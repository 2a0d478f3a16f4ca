"""The same kinds of dependence as the varied suite, built in other ways. Never tune the defaults on these."""

import numpy as np
from scipy.special import comb, expit, gammaln, i0, i0e, i1, log_ndtr, ndtr

from mine.tasks._entropy import (
    entropy,
    midpoints,
    mixture_entropy,
    noisy_label_mi,
    normal_channel_mi,
    normal_density,
    normal_entropy,
    normal_nodes,
    radial_entropy,
    table_mi,
)
from mine.tasks._task import Sample, Task


def terraces() -> Task:
    """Each of seven uneven stretches of x has a band of y of its own: MI is the entropy of the stretch."""
    edges, bands = np.array([0, 0.05, 0.3, 0.4, 0.55, 0.75, 0.82, 1]), np.array([4, 1, 6, 0, 3, 5, 2])

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.random((rows, 1))
        return x, bands[np.digitize(x, edges) - 1] + rng.random(x.shape)

    return Task("terraces", draw, lambda: entropy(np.diff(edges)))


def phase_locking(concentration: float = 4.0) -> Task:
    """Three uniform phases, of which the last follows x₁ + 2x₂ with von Mises noise."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(-np.pi, np.pi, (rows, 2))
        return x, rng.vonmises(x[:, :1] + 2 * x[:, 1:], concentration)

    def truth() -> float:
        return concentration * i1(concentration) / i0(concentration) - np.log(i0(concentration))

    return Task("phase-locking", draw, truth)


def branches(noise: float = 0.15) -> Task:
    """y follows x along one of three parallel lines, chosen at random."""
    offsets = np.array([-2.0, 0.0, 2.0])

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 1))
        return x, rng.normal(x + rng.choice(offsets, x.shape), noise)

    def truth() -> float:
        return mixture_entropy(offsets, np.hypot(1, noise)) - mixture_entropy(offsets, noise)

    return Task("branches", draw, truth)


def turning_ellipse(narrow: float = 0.2) -> Task:
    """y is a flat Gaussian on the plane, centred on 0, whose long axis lies at the angle x."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(0, np.pi, (rows, 1))
        point = (rng.normal(size=x.shape) + 1j * rng.normal(0, narrow, x.shape)) * np.exp(1j * x)
        return x, np.hstack([point.real, point.imag])

    def truth() -> float:
        radii = midpoints(0, 8, 8000)
        density = np.exp(-(radii**2) / 2) * i0e(radii**2 * (narrow**-2 - 1) / 4) / (2 * np.pi * narrow)
        return radial_entropy(radii, density) - normal_entropy([1.0, narrow]).sum()

    return Task("turning-ellipse", draw, truth)


def switch(noise: float = 0.4) -> Task:
    """The sign of the first column says whether y follows the second or the third."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 5))
        return x, rng.normal(np.where(x[:, :1] > 0, x[:, 1:2], x[:, 2:3]), noise)

    return Task("switch", draw, lambda: 0.5 * np.log1p(noise**-2))


def thinned_counts(pairs: int = 2, mean: float = 4.0, kept: float = 0.7) -> Task:
    """x counts Poisson events, and y those of them that a detector saw."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.poisson(mean, (rows, pairs))
        return x, rng.binomial(x, kept)

    def truth() -> float:
        events, seen = np.ogrid[:40, :40]
        given_x = comb(events, seen) * kept**seen * (1 - kept) ** (events - seen)
        return pairs * table_mi(np.exp(events * np.log(mean) - gammaln(events + 1)) * given_x)

    return Task("thinned-counts", draw, truth)


def scrambled_codes(codes: int = 31, replaced: float = 0.5) -> Task:
    """y = 12x mod 31, redrawn half of the time. Both are whole numbers, and their order means nothing."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, other = rng.integers(codes, size=(2, rows, 1))
        return x, np.where(rng.random(x.shape) < replaced, other, 12 * x % codes)

    return Task("scrambled-codes", draw, lambda: noisy_label_mi(codes, replaced))


def censored(noise: float = 0.3) -> Task:
    """y = max(0, x + noise), so half of its values are exactly 0."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.normal(size=(rows, 1))
        return x, np.maximum(0, rng.normal(x, noise))

    def truth() -> float:
        nodes, weights = normal_nodes()
        at_zero = weights @ (ndtr(-nodes / noise) * (log_ndtr(-nodes / noise) + np.log(2)))
        return at_zero + 0.25 * np.log1p(noise**-2)  # by symmetry, y > 0 holds half of the uncensored MI

    return Task("censored", draw, truth)


def needle_label(slope: float = 3.0) -> Task:
    """A logistic label on one of a hundred columns. The columns are correlated, but the others add nothing."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = 0.6 * rng.normal(size=(rows, 1)) + 0.8 * rng.normal(size=(rows, 100))
        return x, rng.binomial(1, expit(slope * x[:, 12]))

    def truth() -> float:
        nodes = midpoints(-7, 7, 600)[:, None]
        return table_mi(normal_density(nodes) * expit(slope * nodes * [-1, 1]))

    return Task("needle-label", draw, truth)


def needle_spread(edge: float = 0.7, wide: float = 8.0) -> Task:
    """y is wider when one of a hundred uniform columns is far from 0."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x = rng.uniform(-1, 1, (rows, 100))
        return x, rng.normal(0, np.where(np.abs(x[:, [83]]) > edge, wide, 1))

    return Task("needle-spread", draw, lambda: normal_channel_mi(0.0, [1, wide], [edge, 1 - edge]))


TASKS = [
    terraces(),
    phase_locking(),
    branches(),
    turning_ellipse(),
    switch(),
    thinned_counts(),
    scrambled_codes(),
    censored(),
    needle_label(),
    needle_spread(),
]
