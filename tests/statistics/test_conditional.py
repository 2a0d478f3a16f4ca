"""The model of `given` and the test of its residuals, alone: nothing is trained."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import pearsonr

from mine.config.compose import compose
from mine.data.load import make_inputs, make_pairs
from mine.estimators.conditional import explain as module
from mine.estimators.conditional.regression import Basis
from mine.questions.planning import plan
from scripts.bench import conditional as bench
from tests.helpers import normal


@cache
def config(*overrides):
    return compose(overrides)


def ask(x, y, given, groups=None, overrides=()):
    return module.explain(make_pairs(x, y, given, groups, config(*overrides).data), seed=0)


def transfer(x, y, *overrides):
    """What is left of the question at lag 1, and the history that its title states."""
    chosen = config("question=transfer", "question.lags=[1]", *overrides)
    planned = plan(make_inputs(x, y, None, None, chosen.data), chosen)
    history = re.search(r"last (\d*) ?value", planned.title)[1]
    return module.explain(planned.questions[0].pairs(), seed=0), int(history or 1)


def unexplained(side, truth):
    """The share of the variance of a side's first column that is not the true noise."""
    return 1 - np.corrcoef(side.numeric[:, 0], truth)[0, 1] ** 2


def gaussian_mi(pairs):
    return -np.log(unexplained(pairs.x, pairs.y.numeric[:, 0])) / 2


def names(prefix, codes):
    return np.char.add(prefix, codes.astype(str))


MOVES = {
    "shifted": lambda noise, by: noise + by,
    "scaled": lambda noise, by: noise * np.exp(by / 3),
    "both": lambda noise, by: noise * np.exp(np.tanh(by)) + by,
    "exponential": lambda noise, by: np.exp((noise + by) / 2),
    "heavy": lambda noise, by: np.sinh((noise + by) / 2),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_the_noise_comes_back_whatever_given_did_to_it(move):
    z, (a, b) = normal(1500, 2), normal(2, 1500, seed=1)
    by, b = np.sin(2 * z[:, 0]) + z[:, 1], a**2 / 2 + b / 2
    found = ask(move(a, by), move(b, 1.5 * by), z).pairs
    assert unexplained(found.x, a) < 0.04 and unexplained(found.y, b) < 0.06
    assert len(found.given.numeric_names) <= 6


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.98])
def test_errors_in_subjects_levels_leave_a_linear_link_as_it_is(rho):
    subject, (a, b, level) = np.arange(3000) // 10, normal(3, 3000)
    b = rho * a + np.sqrt(1 - rho**2) * b
    found = ask(a + 2 * level[subject], b + 3 * level[subject], names("s", subject), subject)
    truth = pytest.approx(-np.log(1 - np.corrcoef(a, b)[0, 1] ** 2) / 2, abs=0.03)
    assert gaussian_mi(found.pairs) == truth and gaussian_mi(found.blurred(np.random.default_rng(0))) == truth
    assert not found.pairs.given.categorical_names and len(found.pairs.given.numeric_names) == 1


def test_blurring_doubles_the_error_which_is_less_than_that_of_a_subjects_mean():
    subject, (a, b, level) = np.arange(3000) // 10, normal(3, 3000)
    found = ask(a + 2 * level[subject], b + 2 * level[subject], names("s", subject), subject)
    once, twice = (unexplained(pairs.x, a) for pairs in (found.pairs, found.blurred(np.random.default_rng(0))))
    assert once < 0.07 and twice == pytest.approx(2 * once, rel=0.25)


def test_a_subjects_share_of_a_class_gives_no_rows_label_away():
    subject, rng = np.arange(4000) // 5, np.random.default_rng(0)
    share = rng.uniform(0.1, 0.9, 800)[subject]
    y = rng.random(4000) < share
    found = ask(normal(4000), names("c", y), names("s", subject), subject).pairs
    (predicted,) = found.given.numeric.T
    assert abs(pearsonr(predicted, share).statistic) > 0.6 and abs(pearsonr(predicted, y - share).statistic) < 0.05
    assert (found.y.codes[:, 0] == y).all() or (found.y.codes[:, 0] != y).all()


def test_wide_sides_lose_no_column_and_tied_ones_stay():
    z, noise = normal(500), normal(500, 40, seed=1)
    counts = np.maximum(0, z + noise[:, 0])
    found = ask(noise + 3 * z[:, None], counts, z).pairs
    assert np.diag(np.corrcoef(found.x.numeric.T, noise.T), 40).min() > 0.98
    np.testing.assert_array_equal(found.y.numeric[:, 0], counts)


def test_what_given_decides_is_constant_and_has_no_link():
    z, a = normal(2, 200)
    site = np.arange(200) % 10
    for found in (ask(2 * z, z + a, z), ask(np.ones(200), a, z), ask(names("r", site // 4), a, names("s", site))):
        assert found.pairs.x.is_constant and found.p_value == 1
    assert ask(z, z + a, np.ones(200)).p_value < 0.001


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([30, 120]), st.lists(st.integers(0, 6), min_size=3, max_size=3))
def test_any_kinds_of_columns_give_finite_sides(seed, rows, kinds):
    rng = np.random.default_rng(seed)
    makers = [
        lambda: rng.standard_cauchy((rows, 2)) * 1e9,
        lambda: names("c", rng.integers(rows // 3, size=rows)),
        lambda: rng.integers(4, size=rows),
        lambda: rng.lognormal(size=rows) * (rng.random(rows) < 0.5),
        lambda: np.arange(rows) + 0.5,
        lambda: rng.random((rows, 50)),
        lambda: pd.DataFrame({"a": rng.lognormal(size=rows) * 1e-9, "b": names("c", rng.integers(3, size=rows))}),
    ]
    with np.errstate(divide="raise", invalid="raise"):
        found = ask(*(makers[kind]() for kind in kinds))
        blurred = found.blurred(rng)
    assert 0 <= found.p_value <= 1
    for side in (found.pairs.x, found.pairs.y, found.pairs.given, blurred.x, blurred.y):
        assert np.isfinite(side.numeric[:]).all() and side.numeric.shape == (rows, len(side.numeric_names))


@pytest.mark.parametrize("kind", bench.KINDS, ids=lambda kind: kind.__name__)
def test_given_alone_is_no_link_and_a_link_is_found(kind):
    (null, warned, _), (real, _, _) = (bench.measure(bench.draw(kind, 600, nats, 0), [], False) for nats in (0, 0.4))
    assert null > 0.05 > 0.01 > real
    assert not warned


def test_the_level_holds_where_classes_leave_two_rows_each():
    pair = np.repeat(np.arange(60), 2)
    draws = (normal(2, 120, seed=seed) + 3 * normal(60)[pair] for seed in range(100))
    p_values = np.array([ask(x, y, names("p", pair)).p_value for x, y in draws])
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
    assert [notice.code for notice in ask(z.sum(1) + a, z.sum(1) + b, z).warnings] == ["given_poorly_modelled"]
    z, (a, b) = normal(1500, 2), normal(2, 1500, seed=1)
    rings = np.sin(14 * np.hypot(*z.T))
    assert ask(rings + 0.1 * a, rings + 0.1 * b, z).warnings


def test_images_text_and_rows_in_parts(monkeypatch):
    monkeypatch.setattr(module, "ROWS_AT_ONCE", 200)
    z, a, b = normal(3, 400)
    images = (z + a)[:, None, None, None] + normal(400, 1, 6, 6, seed=1)
    assert ask(images, pd.cut(z + b, 3).astype(str), z).p_value > 0.05
    assert ask(images, pd.cut(z + a + b, 3).astype(str), z).p_value < 0.001
    assert unexplained(ask(np.exp(z + a), b, z).pairs.x, a) < 0.04


def test_the_basis_is_weighted_least_squares():
    classes, terms, values = np.arange(50) % 7, normal(50, 3), normal(50, 2, seed=1)
    root = np.exp(normal(50, 1, seed=2))
    design = root * np.hstack([np.eye(7)[classes], terms])
    hat = design @ np.linalg.pinv(design)
    basis = Basis(classes, root, np.empty((50, 0))).extended(terms, terms[:, :1])
    np.testing.assert_allclose(basis.fitted(values), hat @ (root * values) / root, atol=1e-9)
    np.testing.assert_allclose(basis.leverage[:, 0], np.diag(hat))


def test_transfer_into_a_fast_meter_meets_the_closed_form():
    x, noise = normal(2, 2000)
    found, _ = transfer(x, np.cumsum(100 + np.roll(x, 1) + noise))
    assert gaussian_mi(found.pairs) == pytest.approx(np.log(2) / 2, abs=0.04)
    assert module.CLOCK not in found.pairs.given.numeric_names


def remembering(step, steps):
    y = normal(1500)
    for t in range(steps, len(y)):
        y[t] = step(y[t - steps], y[t])
    return y


@pytest.mark.parametrize(
    ("y", "steps"),
    [
        (remembering(lambda old, new: 0.7 * old + new, 12), 12),
        (remembering(lambda old, new: 2 * np.cos(old) + new, 7), 7),
        (remembering(lambda old, new: np.sqrt(0.3 + 0.6 * old**2) * new, 4), 4),
        (remembering(lambda old, new: old if new > -0.3 else np.sign(new + 0.9), 3) > 0, 3),
        (remembering(lambda old, new: (old + 1 + new / 3) % 6, 5) % 6, 5),
    ],
    ids=["linear", "curved", "spread", "label", "angle"],
)
def test_a_far_memory_of_y_that_drives_x_is_no_transfer(y, steps):
    x = np.roll(y, steps - 1) + 0.2 * normal(1500, seed=1)
    found, history = transfer(x, y)
    assert steps <= history <= steps + 3 and found.p_value > 0.01
    found, history = transfer(x, y, "question.history=2")
    assert history == 2 and found.p_value < 0.001


def test_coupled_phases_are_taken_relative_to_ys_last():
    x, y, noise = np.cumsum(4 * normal(2000)), np.zeros(2000), normal(2000, seed=1)
    for t in range(1, 2000):
        y[t] = y[t - 1] + 0.5 + 0.6 * np.sin(x[t - 1] - y[t - 1]) + 0.1 * noise[t]
    found, history = transfer(x % (2 * np.pi), y % (2 * np.pi))
    assert unexplained(found.pairs.y, np.diff(y)[history - 1 :]) < 0.05 and found.p_value < 1e-9


def test_a_shared_daily_cycle_is_no_transfer():
    wave = np.sin(np.arange(2000) * 2 * np.pi / 24)
    cycle, (a, b) = 3 * wave + 1.5 * wave**2, lfilter([1], [1, -0.6], normal(2, 2000))
    found, history = transfer(np.roll(cycle, -3) + a, cycle + b)
    assert found.p_value > 0.05 and gaussian_mi(found.pairs) < 0.005 and history <= 3


@pytest.mark.parametrize("kind", [float, str])
def test_rows_that_share_a_value_of_given_share_its_predictions_exactly(kind):
    z, (x, y) = np.random.default_rng(1).integers(6, size=800), normal(2, 800)
    reduced = ask(x + z, y + z, (z + 0.5).astype(kind)).pairs.given
    assert "predicted[0]" in reduced.numeric_names
    assert len(np.unique(reduced.numeric[:], axis=0)) == 6
