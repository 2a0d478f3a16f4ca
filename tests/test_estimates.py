"""Small inputs on which estimators are known to fail, with the right answers in nats."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn import datasets

import mine
from tests.helpers import brief, codes, fast, gaussian, normal, skewed

BOUND_ALONE = "estimator=critic"  # where the bound is strong, and its second opinion would only cost time


def test_the_block_size_does_not_change_the_answer():
    x, y = gaussian(1, 0.9, 5000)
    small, large = (brief(x, y, f"evaluation.block_size={size}") for size in (37, 4096))
    assert small.mi == pytest.approx(0.830, abs=0.04)
    assert small.mi == pytest.approx(large.mi, abs=1e-5)
    assert small.interval == pytest.approx(large.interval, abs=1e-5)


def test_noise_columns_cost_little():
    x, y = gaussian(1, 0.9, 5000)
    assert fast(np.hstack([x, normal(5000, 49, seed=1)]), y).mi == pytest.approx(0.830, abs=0.05)


def test_sixteen_dimensions():
    assert mine.estimate(*gaussian(16, 0.5, 5000)).mi == pytest.approx(2.301, abs=0.12)


def test_order_scale_and_type_do_not_matter():
    x, y = gaussian(2, 0.7, 3000)
    reference = brief(x, y).mi
    assert brief(y, x).mi == pytest.approx(reference, abs=0.01)
    assert brief(1e6 * x + 1e9, y).mi == pytest.approx(reference, abs=0.002)
    assert brief(1e-200 * x, 1e200 * y).mi == pytest.approx(reference, abs=0.002)
    whole = (3 * x).round()
    assert brief(whole.astype(np.int64), y).mi == brief(whole, y).mi


def test_independent_data_gives_none_found():
    result = mine.estimate(normal(500, 50), normal(500, 50, seed=1))
    assert abs(result.mi) < 0.03
    assert "none found" in str(result)


@pytest.mark.parametrize(("dim", "rho", "least", "truth"), [(1, 1, 5, np.inf), (5, 1, 5, np.inf), (20, 0.9, 10, 16.6)])
def test_too_much_information_is_reported_as_at_least(dim, rho, least, truth):
    x, y = 2 * [normal(2000, dim)] if rho == 1 else gaussian(dim, rho, 2000)
    result = fast(x, y, BOUND_ALONE)
    assert "saturated" in codes(result)
    assert "at least" in str(result).splitlines()[0]
    assert least < result.mi < truth


@pytest.mark.parametrize(
    "form", [lambda c: c, lambda c: c[:, None], lambda c: c.astype(bool), lambda c: np.array(["heads", "tails"])[c]]
)
def test_a_coin_and_its_copy(form):
    coin = form(np.random.default_rng(0).permutation(1000) % 2)
    result = brief(coin, coin)
    assert result.bits == pytest.approx(1, abs=0.005)
    assert result.label_entropy == pytest.approx(np.log(2))
    assert not codes(result)


def test_a_constant_gives_zero_and_is_named():
    result = mine.estimate({"level": np.full(600, 3.5)}, normal(600))
    assert (result.mi, result.interval, result.p_value) == (0, (0, 0), 1)
    assert "level" in result.warnings[0].message
    assert result.plot().axes


def test_a_rare_label_stays_under_its_entropy():
    label = np.arange(100_000) < 100
    result = brief(10 * label + normal(100_000), label, "evaluation.negatives=256")
    assert result.label_entropy == pytest.approx(0.0079, abs=1e-4)
    assert 0.006 <= result.mi <= result.label_entropy


def test_a_sign_plus_noise_sorted_or_shuffled():
    sign = np.repeat([-1, 1], 4000)
    x, order = sign + normal(8000), np.random.default_rng(1).permutation(8000)
    ordered, shuffled = brief(x, sign), brief(x[order], sign[order])
    assert ordered.mi == pytest.approx(0.337, abs=0.02)
    assert ordered.mi == pytest.approx(shuffled.mi, abs=0.005)
    assert not codes(ordered)


@pytest.mark.parametrize("draw", [0, 60])  # in both, a few validation subjects favour an overfitted network
def test_repeated_subjects_need_groups(draw):
    subject = np.repeat(np.arange(100), 20)
    x, y = (normal(100, 2, seed=draw + seed)[subject] + 0.01 * normal(2000, 2, seed=seed + 2) for seed in (0, 1))
    grouped = fast(x, y, groups=subject)
    assert abs(grouped.mi) < 0.1
    assert grouped.p_value > 0.05


def test_groups_widen_the_interval_of_a_real_dependence():
    subject = np.repeat(np.arange(150), 10)
    x, y = (side[subject] + 0.01 * normal(1500, 1, seed=i) for i, side in enumerate(gaussian(1, 0.9, 150, seed=5)))
    grouped, independent = brief(x, y, groups=subject), brief(*gaussian(1, 0.9, 1500))
    assert 0.2 < grouped.interval[0] < 0.830 < grouped.interval[1] + 0.1
    assert grouped.p_value < 0.001
    assert np.ptp(grouped.interval) > 2 * np.ptp(independent.interval)


def test_a_design_that_repeats_within_subjects():
    after = np.tile([0, 1], 500)
    result = brief(after, 4 * after + normal(1000), "evaluation.negatives=200", groups=np.arange(1000) // 2)
    assert result.mi == pytest.approx(0.633, abs=0.05)
    assert result.p_value < 0.001


def test_folds_that_lack_classes_are_reported():
    label = np.arange(2000) // 100 % 10
    result = brief(label + 0.05 * normal(2000), label, "data.time=true", "data.time_gap=5", "training.folds=5")
    assert "only some of the classes" in " ".join(warning.message for warning in result.warnings)
    assert "at least" in str(result).splitlines()[0]


def test_uneven_groups_count_as_few():
    groups = np.concatenate([np.repeat(np.arange(9), 50), 9 + np.arange(51)])
    assert "few_rows" in codes(brief(normal(501), normal(501, seed=1), groups=groups))


def test_few_rows_stay_few_beside_some_copies():
    x, y = gaussian(2, 0.5, 200)
    assert codes(brief(np.vstack([x, x[:10]]), np.vstack([y, y[:10]]))) == {"copied_rows", "few_rows"}


def test_the_gaussian_estimate_does_not_overshoot_on_ties():
    bits = np.random.default_rng(0).integers(2, size=(600, 2))
    assert brief(bits, bits).gaussian_mi == pytest.approx(2 * np.log(2), abs=0.03)


def test_slow_series_need_a_time_split():
    x, y = lfilter([1], [1, -0.99], normal(2, 2000))
    assert fast(x, y, "data.time=true").p_value > 0.05


def test_a_time_split_still_finds_real_dependence():
    x, noise = lfilter([1], [1, -0.8], normal(2, 4000))
    result = brief(x, x + noise, "data.time=true")
    assert result.mi == pytest.approx(np.log(2) / 2, abs=0.08)
    assert result.p_value < 0.001


@pytest.mark.parametrize(("name", "least"), [("wine", 0.90), ("breast_cancer", 0.52), ("digits", 2.195)])
def test_scikit_learn_tables(name, least):
    result = mine.estimate(*getattr(datasets, f"load_{name}")(return_X_y=True))
    assert least < result.mi <= result.label_entropy
    assert ("few_rows" in codes(result)) == (name == "wine")
    assert result.p_value < 1e-20


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("student-identity-2-2-1", 0.06), ("sawtooth", 0.1), ("needle-cosine", 0.06), ("product", 0.1)],
)
def test_dependence_that_no_correlation_shows(name, tolerance):
    task = mine.tasks.get(name)
    result = fast(*task.sample(8000, seed=3), BOUND_ALONE)
    assert task.mi - tolerance < result.mi < task.mi + 0.04
    assert result.gaussian_mi < 0.05


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_noise_with_an_edge(precision):
    result = fast(*skewed(5000), f"precision={precision}", "training.max_steps=200", BOUND_ALONE)
    assert 1.666 - 0.13 < result.mi < 1.666
    assert result.steps == result.health["steps"]
    assert not result.health["warnings"]


def test_the_correction_can_be_left_out():
    assert 1.25 < fast(*skewed(5000), "critic.correction=[]", BOUND_ALONE).mi < 1.45


def test_an_ensemble_beats_one_critic_where_rows_are_scarce():
    x, y = mine.tasks.get("clusters").sample(600, seed=0)
    one, four = (fast(x, y, f"training.ensemble={size}", BOUND_ALONE) for size in (1, 4))
    assert one.mi + 0.01 < four.mi < mine.tasks.get("clusters").mi
    assert len(four.fold_estimates) == len(one.fold_estimates)


def test_training_on_a_small_table_ends_before_it_explodes():
    result = mine.estimate(normal(200, 10), normal(200, 10, seed=1))
    assert result.steps < 100
    assert codes(result) == {"few_rows"}


def test_a_short_run_says_that_it_is_undertrained():
    x, y = mine.tasks.get("clusters").sample(4000, seed=0)
    assert "undertrained" in codes(fast(x, y, "critic=separable", "training.max_steps=40", "training.validate_every=5"))


@pytest.mark.parametrize("direct", [0.0, 1.0])
def test_conditional_information(direct):
    z, a, b = normal(3, 5000)
    result = fast(z + a, z + b + direct * a, given=z)
    assert result.mi == pytest.approx(np.log(1 + direct**2) / 2, abs=0.03)
    assert (result.p_value < 0.05) == bool(direct)
    assert result.best_interval[0] <= np.log(1 + direct**2) / 2 < result.best_interval[1]


def test_conditioning_on_a_label_finds_nothing_that_is_not_there():
    z = np.random.default_rng(0).integers(20, size=1000)
    result = fast(normal(1000, seed=1), z + 0.1 * normal(1000, seed=2), given=np.char.add("c", z.astype(str)))
    assert abs(result.mi) < 0.03
    assert result.p_value > 0.05


def test_conditioning_can_reveal_information():
    a, b = np.random.default_rng(0).integers(2, size=(2, 2000))
    assert fast(a, a ^ b, given=b).bits == pytest.approx(1, abs=0.03)


def test_within_subjects_their_levels_are_no_link():
    subject = np.repeat(np.arange(80), 10)
    x, y = 2 * normal(80)[subject] + normal(2, 800, seed=1)
    result = brief(x, y, given=np.char.add("s", subject.astype(str)), groups=subject)
    assert abs(result.mi) < 0.05 < result.p_value


def test_beyond_the_date_a_shared_season_is_no_link():
    day = np.arange(1000)
    x, y = 2 * np.sin(day / 30) + day / 500 + 0.5 * normal(2, 1000)
    null, linked = (brief(x, own, "data.time=true", given=np.datetime64("2020-01-01") + day) for own in (y, x + y))
    assert abs(null.mi) < 0.05 < null.p_value
    assert linked.mi == pytest.approx(np.log(2) / 2, abs=0.06) and linked.p_value < 0.001


def test_a_curved_confounder_is_no_link():
    z, (a, b) = np.random.default_rng(0).uniform(-1, 1, (800, 3)), normal(2, 800, seed=1)
    level = np.cos(4 * z[:, 0]) * np.tanh(3 * z[:, 1])
    result = brief(level + 0.2 * a, level + 0.3 * b > 0, given=z)
    assert abs(result.mi) < 0.05 < result.p_value
