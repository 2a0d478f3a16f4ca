"""Ordinary inputs that nobody declared anything about, with the right answers in nats."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

import mine
from scripts.bench.audit_questions import plain
from tests.helpers import brief, codes, fast, gaussian, normal


def holds(result, truth, slack=0.02):
    return result.best_interval[0] - slack <= truth <= result.best_interval[1] + slack


@settings(max_examples=4)
@given(st.integers(0, 1000), st.sampled_from([1, 1e-3]), st.sampled_from([1e-6, 1e4]), st.sampled_from([0, 1e5]))
def test_mixing_variances_units_and_offsets_do_not_matter(seed, faintest, unit, offset):
    x = normal(1200, 6, seed=seed)
    y = np.abs(x[:, 0]) + 0.3 * normal(1200, seed=seed + 1)
    mixed = x * np.geomspace(faintest, 1, 6) @ stats.ortho_group.rvs(6, random_state=seed)
    assert brief(unit * (mixed + offset), y).best_estimate == pytest.approx(brief(x, y).best_estimate, abs=0.06)


@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_recoding_classes_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(8, size=(900, 3))
    y = np.where(rng.random(x.shape) < 0.6, x, rng.integers(8, size=x.shape))
    as_text, as_codes = pd.DataFrame(np.char.add("c", y.astype(str))), rng.permutation(90)[y]
    found, truth = brief(x, as_codes), 3 * (np.log(8) - stats.entropy([0.65, *[0.05] * 7]))
    assert found.best_estimate == pytest.approx(brief(x, as_text).best_estimate, abs=0.12)
    assert holds(found, truth)


def test_a_class_that_changes_the_spread_of_faint_directions():
    label, x = np.arange(2500) % 2, normal(2500, 16)
    x[:, :2] *= 1 + 2 * label[:, None]
    ratios = np.square(x[:, :2]).sum(1) * (1 - 1 / 9) / 2 - 2 * np.log(3)
    truth = np.log(2) - np.logaddexp(0, np.where(label, -ratios, ratios)).mean()
    found = fast(x * np.geomspace(1e-3, 1, 16) @ normal(16, 16, seed=1), label)
    assert found.best_estimate == pytest.approx(truth, abs=0.04) and holds(found, truth)


def test_a_date_carries_its_weekday():
    rng = np.random.default_rng(0)
    stamp = pd.Series(pd.Timestamp("2019-03-01") + pd.to_timedelta(rng.integers(400 * 24 * 60, size=2000), unit="min"))
    found = fast(stamp, (stamp.dt.weekday >= 5) ^ (rng.random(2000) < 0.05))
    truth = stats.bernoulli.entropy(2 / 7 * 0.9 + 0.05) - stats.bernoulli.entropy(0.05)
    assert found.best_estimate == pytest.approx(truth, abs=0.05)


def test_a_range_stays_open_where_nothing_confirms_a_strong_bound():
    x = normal(1500, 40)
    found = fast(x, np.square(x).sum(1) + 0.05 * normal(1500, seed=1))
    assert found.mi > 1.3 and found.best_interval[1] == np.inf and "open_interval" in codes(found)


def test_a_range_stays_open_where_a_network_draws_sharp_edges():
    x, noise = np.random.default_rng(0).uniform(size=(2, 3000, 2))
    found = fast(x, x + 0.02 * noise)
    assert holds(found, 2 * (0.01 - np.log(0.02)))


def test_a_range_closes_on_few_rows_and_few_columns():
    found = fast(*gaussian(1, 0.8, 150))
    assert holds(found, 0.511) and np.ptp(found.best_interval) < 0.45


def test_the_rows_own_entropy_does_not_cut_the_range():
    x = np.random.default_rng(0).integers(10, size=(500, 4)).astype(str)
    found = brief(pd.DataFrame(np.char.add("a", x)), pd.DataFrame(np.char.add("b", x)))
    assert found.label_entropy < np.log(500) and holds(found, 4 * np.log(10))


def test_a_short_series():
    x, noise = lfilter([1], [1, -0.6], normal(2, 300, seed=2))
    y = x + 1.3 * noise
    found = fast(x, y, time=True)
    assert found.best_estimate == pytest.approx(-np.log1p(-(np.corrcoef(x, y)[0, 1] ** 2)) / 2, abs=0.06)
    assert found.p_value < 0.05


def undeclared(kind):
    rng = np.random.default_rng(3)
    drawn, label = rng.integers(300, size=800), np.arange(800) < 300
    return {
        "copies": (normal(300, 2)[drawn], normal(300, 4, seed=1)[drawn], "copied_rows"),
        "survey": (
            rng.integers([40, 12, 9, 200], size=(300, 4))[drawn],
            rng.integers(3, size=300)[drawn],
            "copied_rows",
        ),
        "walks": (*normal(2, 1500, seed=4).cumsum(1), "time_order"),
        "counter": (pd.DataFrame({"n": np.arange(1, 801), "a": normal(800)}), label, "id_column"),
    }[kind]


@pytest.mark.parametrize("kind", ["copies", "survey", "walks", "counter"])
def test_rows_that_would_leak_show_nothing_and_the_result_says_why(kind):
    x, y, code = undeclared(kind)
    found = brief(x, y)
    assert found.best_estimate < 0.03 and found.p_value > 0.05 and code in codes(found)


def test_independent_turns_that_off():
    found = brief(*undeclared("counter")[:2], "data.independent=true")
    assert found.mi > 0.5 and "id_column" not in codes(found)


def test_undeclared_subjects_get_both_numbers():
    subject = np.random.default_rng(0).integers(30, size=900)
    found = fast(*(normal(2, 30, 3)[:, subject] + 0.2 * normal(2, 900, 3, seed=1)), "estimator=critic")
    (message,) = (warning.message for warning in found.warnings if warning.code == "dependent_rows")
    assert found.mi > 1 and f"{found.mi:.3f}" in message
    assert abs(float(message.split("subjects, it is ")[1].split(",")[0])) < 0.15


def test_a_sorted_table_loses_nothing():
    x, y = gaussian(1, 0.9, 1500)
    order = np.argsort(y[:, 0])
    found = brief(x[order], y[order])
    assert found.best_estimate == pytest.approx(brief(x, y).best_estimate, abs=0.03) and not codes(found)


@pytest.mark.parametrize("number", [3, 21, 24, 32, 33])  # those of 200 rows
def test_there_is_one_verdict(number):
    question = plain(number)
    found = mine.estimate(question.x, question.y, preset="fast", **question.options)
    (low, high), is_found = found.best_interval, found.p_value < 0.05
    assert is_found == (low > 0) == ("none found" not in str(found))
    assert low <= found.best_estimate <= high and low < high and found.interval[0] < found.interval[1]
    assert is_found or found.interval[0] <= 0
