"""Conditional information and transfer entropy, with the right answers in nats."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import bernoulli

import mine
from scripts.bench import audit_questions
from tests.helpers import brief, fast, gaussian, normal

MOVES = {
    "shifted": lambda side, by: side + by,
    "scaled": lambda side, by: side * np.exp(by / 3) + by,
    "bent": lambda side, by: np.exp((side + by) / 2),
}


def assert_finds(result, truth):
    assert result.best_estimate == pytest.approx(truth, rel=0.15, abs=0.02)
    assert 0 <= result.best_interval[0] <= truth + 0.02 and truth - 0.02 <= result.best_interval[1] < np.inf
    assert (result.p_value < 0.01) == (truth > 0)


def transfer(x, y, lag=1):
    answers = mine.transfer_entropy(x, y, lags=[lag])
    return next(iter(answers.results.values())), answers.title


@pytest.mark.parametrize("move", MOVES)
def test_given_may_move_both_sides(move):
    z = np.random.default_rng(1).uniform(-2, 2, (1500, 2))
    x, y = (MOVES[move](side[:, 0], 2 * np.sin(2 * z[:, 0]) + z[:, 1]) for side in gaussian(1, 0.8, 1500))
    assert_finds(brief(x, y, given=z), 0.511)


def test_a_link_whose_sign_given_decides():
    (x, y), z = gaussian(1, 0.8, 2000), normal(2000, seed=7)
    assert_finds(fast(x, y[:, 0] * np.sign(z), given=z), 0.511)


def test_a_label_that_moves_x_explains_nothing_of_y():
    question = audit_questions.conditional(43)  # its model's rounding errors would show y
    assert_finds(brief(question.x, question.y, **question.options), question.truth)


def test_the_range_allows_for_what_the_model_of_given_leaves():
    question = audit_questions.conditional(41)  # a curve, behind a function of four columns
    low, high = brief(question.x, question.y, **question.options).best_interval
    assert low < question.truth < high + 0.02


def test_within_subjects():
    subject = np.arange(1600) // 20
    x, y = (side[:, 0] + 3 * normal(80, seed=5)[subject] for side in gaussian(1, 0.7, 1600))
    assert_finds(brief(x, y, given=subject.astype(str), groups=subject), 0.337)


def test_beyond_the_date_on_a_year_of_rows():
    day, (a, b) = np.arange(420), lfilter([1], [1, -0.5], normal(2, 420, seed=1))
    season, dates = (
        4 * np.sin(2 * np.pi * day / 365.25) + day / 100,
        pd.Series(pd.date_range("2021-01-01", periods=420)),
    )
    truth = -np.log1p(-(np.corrcoef(a, a + b)[0, 1] ** 2)) / 2
    assert_finds(fast(season + a, season + a + b, given=dates, time=True), truth)


def test_two_labels_give_one_answer_whatever_the_seed():
    rng = np.random.default_rng(0)
    kind, z = rng.integers(2, size=500), normal(500, seed=1)
    chances = expit(2 * z[:, None] + [-1.2, 1.2])
    y = rng.random(500) < chances[np.arange(500), kind]
    truth = np.mean(bernoulli.entropy(chances.mean(1)) - bernoulli.entropy(chances).mean(1))
    found = [fast(np.array(["a", "b"])[kind], y, given=z, seed=seed) for seed in range(3)]
    assert np.ptp([one.best_estimate for one in found]) < 0.04
    assert all(one.best_interval[0] < truth < one.best_interval[1] and one.p_value < 0.01 for one in found)


def test_transfer_into_a_running_total():
    x, noise = normal(2, 2000)
    assert_finds(transfer(x, np.cumsum(1 + 2 * np.roll(x, 1) + noise))[0], np.log(5) / 2)


def test_a_long_memory_that_drives_x_is_no_transfer_and_the_history_is_named():
    y = lfilter([1], [1, 0, 0, 0, 0, 0, 0, -0.7], normal(2000))
    found, title = transfer(np.roll(y, 5) + 0.3 * normal(2000, seed=1), y, lag=2)
    assert_finds(found, 0)
    assert "last 7 values" in title


def test_a_shared_daily_cycle_is_no_transfer():
    cycle = 3 * np.sin(2 * np.pi * np.arange(1500) / 24)
    assert_finds(transfer(*(cycle + normal(2, 1500)))[0], 0)


def test_transfer_into_a_wrapped_angle():
    x, noise = normal(2, 2000)
    assert_finds(transfer(x, np.cumsum(40 + 20 * np.roll(x, 1) + 10 * noise) % 360)[0], np.log(5) / 2)
