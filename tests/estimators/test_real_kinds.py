"""Kinds of ordinary data on which one recipe alone gave a wrong number that looked right."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import norm, poisson
from sklearn.linear_model import LogisticRegression

import mine
from mine.data.splits import make_folds
from mine.estimators.critic.baselines import counts, linear_probe
from tests.data.helpers import pairs_of
from tests.helpers import brief, codes, fast, gaussian, normal


@pytest.mark.parametrize(("rows", "width", "least"), [(2000, 300, 7), (240, 1100, 4)])
def test_wide_sides_that_share_much_are_saturated(rows, width, least):
    x = normal(rows, 40) @ normal(40, width, seed=1) / 3 + normal(rows, width, seed=2)
    result = brief(x, np.tanh(x / 3) + 0.1 * normal(rows, width, seed=3))
    assert result.mi > least
    assert "saturated" in codes(result)


def test_wide_sides_that_a_network_overfits():
    x = normal(2400, 300)
    assert brief(x, x + 0.5 * normal(2400, 300, seed=1)).mi > 7


def test_one_unlucky_negative_does_not_unseat_the_network():
    """In one fold a mismatched validation pair scores so high that any softer critic looks better."""
    result = fast(*mine.tasks.get("staircase-cubic-10").sample(10_000, 0), "estimator=critic")
    assert result.winners == ["network"] * 3
    assert result.mi > 9.85


def test_independent_wide_sides_read_as_nothing():
    result = brief(normal(1000, 200), normal(1000, 200, seed=1))
    assert abs(result.mi) < 0.02
    assert not codes(result)


def test_whole_numbers_keep_their_order():
    x, y = (np.round(50 + 12 * side) for side in gaussian(1, 0.7, 2000))
    result = brief(x, y)
    assert result.mi == pytest.approx(0.337, abs=0.05)
    assert result.label_entropy > 3
    assert not codes(result)


def test_counts_that_share_a_rate():
    rates, values = np.linspace(5, 60, 200), np.arange(120)
    each = poisson.logpmf(values[:, None], rates)
    joint = logsumexp(each[:, None] + each, 2) - np.log(len(rates))
    truth = (np.exp(joint) * (joint - 2 * logsumexp(joint, 1))).sum()
    rng = np.random.default_rng(0)
    result = fast(*rng.poisson(rng.choice(rates, 2000), (2, 2000)), "training.max_steps=60")
    assert truth - 0.1 < result.mi < truth + 0.04
    assert not codes(result)


def test_a_whole_number_that_is_given_keeps_its_order():
    z, (a, b) = np.random.default_rng(0).integers(150, size=1800), normal(2, 1800)
    assert brief(z / 25 + a, z / 25 + a + b, given=z).mi == pytest.approx(np.log(2) / 2, abs=0.05)


@pytest.mark.parametrize("form", [lambda code: code, lambda code: np.char.add("c", code.astype(str))])
def test_many_codes_are_counted(tmp_path, form):
    rng = np.random.default_rng(0)
    code, chance = rng.integers(1200, size=14_000), rng.permutation(np.repeat([0.05, 0.95], 600))
    y = rng.random(len(code)) < chance[code]
    result = brief(form(code), y, "evaluation.negatives=256")
    assert 0.43 < result.mi < 0.51  # the truth is 0.495
    assert all("counts" in winner for winner in result.winners)
    result.critic.save(tmp_path / "critic.safetensors")
    assert np.array_equal(mine.load_critic(tmp_path).score(form(code), y), result.critic.score(form(code), y))


def test_counting_gives_probabilities_and_the_probe_is_logistic_regression():
    rng = np.random.default_rng(0)
    x, cpu = normal(900, 5), torch.device("cpu")
    label = (x[:, :3] + rng.gumbel(size=(900, 3))).argmax(1)
    pairs = pairs_of(rng.integers(40, size=900) + 40 * (label == 0), label)
    fold = make_folds(pairs, 3, 0.2, 0)[0]
    rows, prior = fold.test[np.unique(label[fold.test], return_index=True)[1]], np.bincount(label[fold.train]) + 0.5
    ((counted, _),) = counts.candidates(pairs.x, pairs.y, fold)
    assert counted.score_all(pairs.x, pairs.y, rows, cpu).exp().numpy() @ prior / prior.sum() == pytest.approx(
        1, abs=0.01
    )

    ((probe, _),) = linear_probe.candidates(pairs_of(x, label).x, pairs.y, fold)
    expected = LogisticRegression().fit(x[fold.train], label[fold.train]).predict_proba(x[rows])
    found = probe.score_all(pairs_of(x, label).x, pairs.y, rows, cpu).exp().numpy() * prior / prior.sum()
    assert found == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_independent_groups_and_series_give_no_large_negative(seed):
    group = np.repeat(np.arange(50), 20)
    x, y = normal(2, 50, 2, seed=seed)[:, group] + 0.05 * normal(2, 1000, 2, seed=seed + 9)
    assert abs(brief(x, y, groups=group).mi) < 0.05
    assert abs(brief(*lfilter([1], [1, -0.95], normal(2, 1200, seed=seed)), "data.time=true").mi) < 0.05


@settings(max_examples=3)
@given(st.integers(0, 1000), st.floats(0.5, 0.9))
def test_what_information_must_not_depend_on(seed, rho):
    x, y = gaussian(1, rho, 900, seed)
    plain, noise = brief(x, y).mi, normal(900, 4, seed=seed + 1)
    assert brief(y, x).mi == pytest.approx(plain, abs=0.03)
    assert brief(np.round(15 * x), np.round(15 * y)).mi == pytest.approx(plain, abs=0.05)
    for more in (x, noise):
        assert brief(np.hstack([x, more]), y).mi == pytest.approx(plain, abs=0.05)
    assert brief(np.hstack([x, y + 3 * noise[:, :1]]), y).mi > plain - 0.05
    code = (8 * norm.cdf(x[:, 0])).astype(int)
    relabelled = np.random.default_rng(seed).permutation(8)[code]
    assert brief(relabelled, y).mi == pytest.approx(brief(code, y).mi, abs=0.05)
