"""The test of residuals, alone: nothing is trained."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr

from mine.config.compose import compose
from mine.data.load import make_pairs
from mine.statistics import residuals as module
from mine.statistics.conditional import conditional_test
from mine.statistics.regression import Basis
from scripts.bench import conditional as bench
from tests.helpers import normal


def ask(x, y, given, groups=None):
    pairs = make_pairs(x, y, given, groups, compose([]).data)
    return conditional_test(module.residuals(pairs, seed=0), pairs)


@pytest.mark.parametrize("kind", [own for own in bench.KINDS if own is not bench.ten], ids=lambda own: own.__name__)
def test_given_alone_is_no_link_and_a_link_is_found(kind):
    (null, warned, _), (real, _, _) = (bench.measure(bench.draw(kind, 600, nats, 0), [], False) for nats in (0, 0.4))
    assert null > 0.05 > 0.01 > real
    assert not warned


def test_the_level_holds_where_classes_leave_two_rows_each():
    pair = np.repeat(np.arange(60), 2)
    draws = (normal(2, 120, seed=seed) + 3 * normal(60)[pair] for seed in range(100))
    p_values = np.array([ask(x, y, np.char.add("p", pair.astype(str))).p_value for x, y in draws])
    assert np.mean(p_values < 0.05) <= 0.075 and p_values.min() < 0.3


def test_rare_events_that_never_meet_are_no_link():
    rows = np.arange(1000)
    assert ask(rows < 15, rows >= 985, normal(1000)).p_value > 0.05


@pytest.mark.parametrize("link", [lambda a, z: a**2 / 2, lambda a, z: a * np.sign(z)], ids=["curved", "changing"])
def test_links_that_partial_correlation_misses(link):
    z, a, b = normal(3, 600, seed=1)
    assert ask(z + a, z + link(a, z) + b, z).p_value < 0.001 < pearsonr(a, link(a, z) + b).pvalue


def test_a_given_too_rich_for_the_rows_is_reported():
    z, (a, b) = normal(100, 80), normal(2, 100, seed=1)
    assert [own.code for own in ask(z.sum(1) + a, z.sum(1) + b, z).warnings] == ["given_poorly_modelled"]
    z, (a, b) = normal(1500, 2), normal(2, 1500, seed=1)
    rings = np.sin(14 * np.hypot(*z.T))
    assert ask(rings + 0.1 * a, rings + 0.1 * b, z).warnings


def test_a_side_that_given_decides_or_a_constant_has_no_link():
    z, a = normal(2, 200)
    assert ask(2 * z, z + a, z).p_value == ask(np.ones(200), a, z).p_value == 1
    assert ask(z, z + a, np.ones(200)).p_value < 0.001


def test_images_text_and_rows_in_parts(monkeypatch):
    monkeypatch.setattr(module, "ROWS_AT_ONCE", 200)
    z, a, b = normal(3, 400)
    images = (z + a)[:, None, None, None] + normal(400, 1, 6, 6, seed=1)
    assert ask(images, pd.cut(z + b, 3).astype(str), z).p_value > 0.05
    assert ask(images, pd.cut(z + a + b, 3).astype(str), z).p_value < 0.001


def test_the_basis_is_least_squares():
    classes, terms, values = np.arange(50) % 7, normal(50, 3), normal(50, 2, seed=1)
    design = np.hstack([np.eye(7)[classes], terms])
    hat = design @ np.linalg.pinv(design)
    basis = Basis(classes, np.empty((50, 0))).extended(np.hstack([terms, terms[:, :1]]))
    np.testing.assert_allclose(basis.residuals(values), values - hat @ values, atol=1e-9)
    np.testing.assert_allclose(basis.leverage, np.diag(hat))
