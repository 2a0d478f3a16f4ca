"""The test for few rows, alone: nothing is trained but in the last two."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import spearmanr

from mine.config.compose import compose
from mine.data.load import make_pairs
from mine.statistics.permutation import joined_p_value, permutation_p_value
from tests.helpers import brief, gaussian, normal


def p_value(x, y, *overrides, groups=None):
    return joined_p_value(1.0, make_pairs(x, y, None, groups, compose(overrides).data), seed=0)


def test_power_is_near_spearmans_on_a_line_and_beyond_it_on_a_curve():
    draws = [gaussian(1, 0.5, 24, seed) for seed in range(40)]
    spearman = sum(spearmanr(x, y).pvalue < 0.05 for x, y in draws)
    assert sum(p_value(x, y) < 0.05 for x, y in draws) >= spearman - 4
    x, noise = normal(2, 60)
    assert p_value(x, x**2 + noise) < 0.01 < spearmanr(x, x**2 + noise).pvalue


def test_the_level_is_exact_over_all_rotations():
    x, y = lfilter([1], [1, -0.3], normal(2, 100))
    pairs = make_pairs(x, y, None, None, compose(["data.time=true"]).data)
    turned = (replace(pairs, y=replace(pairs.y, numeric=np.roll(pairs.y.numeric, by))) for by in range(0, 100))
    assert 3 <= sum(permutation_p_value(own, 0) <= 0.05 for own in turned) <= 5


def test_groups_stay_whole():
    subject = np.random.default_rng(0).permutation(np.repeat(np.arange(12), [3] * 6 + [5] * 6))
    draws = [normal(2, 12, seed=seed)[:, subject] + 0.05 * normal(2, 48) for seed in range(20)]
    assert sum(p_value(x, y, groups=subject) < 0.05 for x, y in draws) <= 2
    assert sum(p_value(x, y) < 0.05 for x, y in draws) >= 15
    assert p_value(draws[0][0], np.exp(draws[0][0]), groups=subject) < 0.01


def test_a_wandering_series_is_left_to_the_critic():
    pairs = make_pairs(*normal(2, 100).cumsum(1), None, None, compose(["data.time=true"]).data)
    assert joined_p_value(0.3, pairs, 0) == 0.3


@pytest.mark.parametrize("shape", [(1,), (40,), (1, 8, 8)])
def test_any_kind_of_x_against_text(shape):
    label = np.random.default_rng(0).integers(2, size=30)
    x = normal(30, *shape) + 2 * label.reshape(-1, *[1] * len(shape))
    assert p_value(1e200 * x if len(shape) == 1 else x, np.array(["no", "yes"])[label]) < 0.01


def test_a_link_too_weak_to_measure_is_not_called_none():
    x, y = gaussian(1, 0.6, 30, seed=1)
    result = brief(x, y)
    assert max(result.p_value, spearmanr(x, y).pvalue) < 0.05
    assert "found, but too little to measure" in str(replace(result, mi=-0.01)).splitlines()[0]


def test_a_constant_side_gives_one():
    assert brief(np.ones(30), normal(30)).p_value == 1
