import numpy as np
import pytest
from scipy.signal import lfilter

import mine
from mine.estimators.neighbours import Neighbours
from scripts.bench.estimators import ksg
from tests.helpers import gaussian, normal


def neighbours(x, y, **keywords):
    return mine.estimate(x, y, estimator=Neighbours(), **keywords)


def test_it_agrees_with_a_plain_ksg():
    x, y = gaussian(1, 0.7, 2000)
    assert neighbours(x, y).mi == pytest.approx(ksg(x, y, neighbours=9), abs=0.015)


def test_it_finds_a_wave_along_a_faint_direction_among_noise():
    x = normal(1000, 10)
    y = np.sin(2 * x[:, 0]) + 0.3 * normal(1000, seed=1)
    found = neighbours(x * np.geomspace(0.01, 1, 10) @ normal(10, 10, seed=2), y)
    assert found.best_estimate == pytest.approx(ksg(x[:, :1], y[:, None]), abs=0.06)
    assert found.critic is None


def test_against_a_label():
    sign = np.resize([-1, 1], 2000)
    assert neighbours(sign + normal(2000), sign > 0).best_estimate == pytest.approx(0.337, abs=0.04)


def test_dependent_rows_are_not_each_others_neighbours():
    rows = np.random.default_rng(0).integers(500, size=1500)
    assert abs(neighbours(*normal(2, 500)[:, rows], groups=rows).mi) < 0.05
    assert neighbours(*lfilter([1], [1, -0.95], normal(2, 1500)), time=True).best_estimate < 0.05
