"""Copies and series are kept from leaking, and independent rows are left alone in any order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from mine import tasks
from mine.data.arrange import arranged
from mine.data.clusters import suspected_groups
from mine.data.splits import make_folds
from tests.data.helpers import load, noise, notices, pairs_of

quick = settings(max_examples=20, deadline=None, derandomize=True)
seeds = st.integers(0, 2**16)


def arranged_of(x, y, **keys):
    return arranged(pairs_of(x, y, **keys))


def is_left_alone(x, y):
    pairs = arranged_of(x, y)
    return pairs.are_independent and suspected_groups(pairs) is None


def autoregressive(phi, seed, rows=2000):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], noise(rows + 500, seed=seed))[500:]


def in_three_orders(x, y):
    orders = [np.argsort(side.reshape(len(side), -1)[:, 0], kind="stable") for side in (x, y)]
    return [(x, y), *((x[order], y[order]) for order in orders)]


def never_trains_on_a_held_out(original, pairs):
    original = original[pairs.source_rows]
    return not any(np.isin(original[fold.test], original[fold.train]).any() for fold in make_folds(pairs, 5, 0.1, 0))


SIDES = {
    "one number": lambda rng: rng.normal(size=300),
    "rounded numbers": lambda rng: rng.normal(size=(300, 4)).round(1),
    "a survey": lambda rng: rng.integers([60, 12, 5, 9, 200], size=(300, 5)),
    "sparse bits": lambda rng: rng.random((300, 400)) < 0.04,
    "images": lambda rng: rng.integers(256, size=(300, 6, 6), dtype=np.uint8),
    "sequences": lambda rng: np.where(np.arange(9) < rng.integers(3, 10, (300, 1, 1)), rng.random((300, 2, 9)), np.nan),
}


@pytest.mark.parametrize("draw", SIDES.values(), ids=list(SIDES))
def test_copies_are_one_group(draw):
    rng = np.random.default_rng(0)
    x, y, drawn = draw(rng), rng.integers(2, size=300), rng.integers(300, size=400)
    pairs = arranged_of(x[drawn], y[drawn])
    assert adjusted_rand_score(drawn, pairs.groups) == 1
    assert never_trains_on_a_held_out(drawn, pairs)
    assert f"{400 - len(set(drawn))} rows" in notices(pairs)["copied_rows"]
    assert arranged_of(x, y).are_independent


def test_copies_of_texts_are_one_group():
    rng = np.random.default_rng(0)
    texts = np.array([" ".join(map(str, words)) + " said" for words in rng.integers(999, size=(200, 8))], object)
    drawn = rng.integers(200, size=300)
    assert adjusted_rand_score(drawn, arranged_of(texts[drawn], drawn % 2, backbone_sides=["x"]).groups) == 1


def test_a_point_mass_among_copies_stays_independent_rows():
    drawn = np.random.default_rng(0).integers(600, size=600)
    x, y = np.where(drawn < 200, 0, noise(2, 600)[:, drawn])
    groups = arranged_of(x, y).groups
    assert adjusted_rand_score(np.where(drawn < 200, 600 + np.arange(600), drawn), groups) == 1


@quick
@given(seeds, st.integers(1, 5), st.floats(0.2, 3), st.sampled_from([np.asarray, np.exp, np.cbrt]))
def test_copies_are_found_whatever_the_width_share_and_scale(seed, width, share, warp):
    rng = np.random.default_rng(seed)
    drawn = rng.permutation(np.r_[:200, rng.integers(200, size=int(200 * share))])
    x, y = 10 + warp(rng.normal(size=(2, 200, width)))[:, drawn] / 1000
    assert adjusted_rand_score(drawn, arranged_of(x, y).groups) == 1


OBSERVED = {
    "as is": lambda series: series,
    "noisy": lambda series: series + 0.5 * noise(len(series), seed=9),
    "a label": lambda series: series > 0,
    "a random walk": lambda series: np.cumsum(np.diff(series)),
    "a running total": np.cumsum,
}


@pytest.mark.parametrize("rows", [200, 2000])
@pytest.mark.parametrize("observe", OBSERVED.values(), ids=list(OBSERVED))
def test_series_are_split_by_time(observe, rows):
    pairs = arranged_of(observe(autoregressive(0.85, 1, rows)), observe(autoregressive(0.85, 2, rows)))
    assert pairs.time_gap >= 4 and pairs.groups is None
    assert "data.independent=true" in notices(pairs)["time_order"]


@quick
@given(seeds, st.integers(2, 12), st.sampled_from([1, 0.01]))
def test_a_series_is_found_in_any_mixture_with_noise(seed, width, faintness):
    x = np.column_stack([faintness * autoregressive(0.8, seed, 600), noise(600, width, seed=seed + 1)])
    mixture = np.linalg.qr(noise(width + 1, width + 1, seed=seed))[0]
    assert arranged_of(x @ mixture, autoregressive(0.8, seed + 2, 600)).time_gap >= 5


def test_random_walks_get_the_widest_gap():
    assert arranged_of(*noise(2, 2000).cumsum(1)).time_gap == 100


def test_a_clock_hides_no_series_and_is_none_itself():
    clock, dates = np.linspace(0, 10, 2000), pd.Series(pd.date_range("2020", periods=2000))
    assert arranged_of(np.column_stack([clock, autoregressive(0.99, 1)]), autoregressive(0.99, 2)).time_gap
    assert arranged_of(dates, noise(2000).cumsum()).time_gap
    assert is_left_alone(clock, np.sin(clock) + 0.01 * noise(2000))
    assert arranged_of(dates, noise(2000)).are_independent


@pytest.mark.parametrize("drawn", [np.tile(np.arange(500), 2), np.arange(500).repeat(3)], ids=["twice over", "held"])
def test_a_series_with_copies_leaks_by_neither(drawn):
    x, y = autoregressive(0.9, 1, 500)[drawn], autoregressive(0.9, 2, 500)[drawn]
    pairs = arranged_of(x, y)
    assert set(notices(pairs)) == {"copied_rows", "time_order"}
    np.testing.assert_array_equal(pairs.x.numeric[:, 0], x[pairs.source_rows])
    np.testing.assert_array_equal(np.sort(pairs.source_rows), np.arange(len(drawn)))
    assert never_trains_on_a_held_out(drawn, pairs)
    assert pairs.time_gap > 8 * len(drawn) / 500


@pytest.mark.parametrize("keys", [{"independent": True}, {"time_gap": 3}, {"groups": np.arange(1000) // 10}])
def test_what_is_declared_stands(keys):
    pairs = pairs_of(*np.tile(noise(2, 500).cumsum(1), 2), **keys)
    assert arranged(pairs) is pairs
    assert suspected_groups(pairs_of(*subjects(100, 1000, 3, 0.01)[:2], **keys)) is None


def test_the_gap_follows_the_autocorrelation():
    x, y = autoregressive(0.9, 1, 20_000), autoregressive(0.5, 2, 20_000)
    assert pairs_of(x, y, time=True).time_gap == pytest.approx(np.log(0.1) / np.log(0.9), abs=4)
    assert arranged_of(x, y).time_gap == pytest.approx(np.log(0.1) / np.log(0.9), abs=4)
    assert pairs_of(noise(500), noise(500, seed=1), time=True).time_gap == 1
    assert pairs_of(x, y, time_gap=7).time_gap == 7


@pytest.mark.parametrize("counter", [np.arange(300), 1000 - np.arange(300), np.delete(np.arange(330), np.s_[::11])])
def test_a_counter_is_left_out_as_if_it_had_not_been_passed(counter):
    frame = pd.DataFrame({"row": counter, "kind": np.random.default_rng(0).integers(3, size=300)})
    y = np.where(np.arange(300) % 3, np.arange(300) // 150, np.nan)  # the gaps drop rows
    pairs = arranged_of(frame, y)
    assert pairs.x.is_label and pairs.x.categorical_names == ("kind",)
    assert "'row'" in notices(pairs)["id_column"]


def test_a_counter_hides_no_copies():
    drawn = np.random.default_rng(0).integers(300, size=300)
    pairs = arranged_of(np.column_stack([np.arange(300), noise(300)[drawn]]), noise(300, seed=1)[drawn])
    assert adjusted_rand_score(drawn, pairs.groups) == 1


@pytest.mark.parametrize(
    ("keys", "is_kept"),
    [
        ({}, False),
        ({"x": ["*"]}, False),
        ({"x": ["Row", "a"]}, True),
        ({"x": ["r*"]}, True),
        ({"numeric": "row"}, True),
        ({"independent": True}, True),
    ],
)
def test_a_counter_stays_if_it_is_asked_for(tmp_path, keys, is_kept):
    pd.DataFrame({"row": range(99), "a": noise(99), "c": noise(99, seed=1)}).to_csv(tmp_path / "t.csv", index=False)
    assert ("row" in arranged(load(tmp_path / "t.csv", y="c", **keys)).x.numeric_names) == is_kept


@quick
@given(seeds, st.sampled_from([30, 300, 3000, 10**6]))
def test_sorted_whole_numbers_are_no_counter(seed, levels):
    price = np.sort(np.random.default_rng(seed).integers(levels, size=300))
    assert not arranged_of(np.column_stack([price, noise(300)]), noise(300, seed=1)).notices


def subjects(count, rows, width, jitter):
    subject = np.random.default_rng(0).permutation(rows) % count
    return *(noise(2, count, width)[:, subject] + jitter * noise(2, rows, width, seed=1)), subject


@pytest.mark.parametrize(
    "design",
    [(14, 300, 3, 0.1), (30, 1200, 3, 0.25), (100, 2000, 1, 0.01), (100, 2000, 200, 0.1), (1000, 2000, 3, 0.01)],
)
def test_shuffled_subjects_are_suspected(design):
    x, y, subject = subjects(*design)
    assert adjusted_rand_score(subject, suspected_groups(arranged_of(x, y))) > 0.8


def test_subjects_are_suspected_beyond_the_rows_that_are_sampled():
    x, y, subject = subjects(20, 60_000, 2, 0.02)
    assert adjusted_rand_score(subject, suspected_groups(pairs_of(x, y))) > 0.9


def test_clusters_are_suspected_unless_the_label_explains_them():
    x, _, subject = subjects(40, 1000, 5, 0.05)
    assert adjusted_rand_score(subject, suspected_groups(arranged_of(x, subject % 2))) > 0.9
    assert all(is_left_alone(*data) for data in in_three_orders(x, subject)[::2])


@quick
@given(seeds, st.integers(1, 6), st.sampled_from([0.02, 0.2, 1]), st.sampled_from([200, 1000]))
def test_sorting_by_a_hidden_mixture_changes_nothing(seed, width, spread, rows):
    x = noise(rows, width, seed=seed)
    y = x + spread * noise(rows, width, seed=seed + 1)
    order = np.argsort(np.hstack([x, y]) @ noise(2 * width, seed=seed + 2))
    assert is_left_alone(x[order], y[order])


@pytest.mark.parametrize("classes", [2, 4, 8])
def test_sorting_by_a_hidden_class_changes_nothing(classes):
    x, y, hidden = subjects(classes, 1500, 3, 0.2)
    assert is_left_alone(x[hidden.argsort()], y[hidden.argsort()])


def test_sorting_by_every_column_changes_nothing():
    answers = np.random.default_rng(0).integers(4, size=(2000, 5))
    answers = answers[np.lexsort(answers.T)]
    assert is_left_alone(answers[:, ::2], answers[:, 1::2])


def test_a_wide_mixture_is_left_alone_when_sorted_by_any_column():
    x = noise(10, 100)[np.random.default_rng(0).integers(10, size=1000)] + 0.05 * noise(1000, 100, seed=1)
    assert all(is_left_alone(x[x[:, column].argsort()], noise(1000)) for column in (1, 2, 50))


@pytest.mark.parametrize("rows", [200, 2000])
@pytest.mark.parametrize("suite", ["beyond-normal", "hard", "varied", "held-out"])
def test_the_suites_are_independent_rows_in_any_order(suite, rows):
    orders = {task.name: in_three_orders(*task.sample(rows)) for task in tasks.suite(suite)}
    assert not [name for name in orders if not all(arranged_of(*data).are_independent for data in orders[name])]


@pytest.mark.parametrize("name", ["digits", "wine", "iris", "breast_cancer", "diabetes"])
def test_real_tables_are_left_alone_in_any_order_unless_resampled(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert all(is_left_alone(*data) for data in in_three_orders(x, y))
    drawn = np.random.default_rng(0).integers(len(x), size=len(x))
    assert never_trains_on_a_held_out(drawn, arranged_of(x[drawn], y[drawn]))


HONEST = {
    "continuous": lambda rng: rng.normal(size=500),
    "rounded": lambda rng: rng.normal(size=2000).round(2),
    "logs of counts": lambda rng: np.log(rng.geometric(0.03, 2000)),
    "heavy-tailed counts": lambda rng: rng.zipf(1.3, 2000),
    "many levels": lambda rng: rng.integers(500, size=2000),
    "one-hot": lambda rng: np.eye(40)[rng.integers(40, size=500)],
    "bits": lambda rng: rng.integers(2, size=(2000, 8)),
    "counts": lambda rng: rng.poisson(3, (5000, 4)),
    "related answers": lambda rng: (rng.normal(size=(2000, 1)) + rng.normal(0, 0.5, (2000, 8))).round().clip(-2, 2),
    "mostly zero": lambda rng: rng.normal(size=(2000, 3)) * (rng.random((2000, 3)) < 0.3),
    "cycling": lambda rng: np.arange(900) % 10,
    "tight mixture": lambda rng: rng.normal(size=(10, 8))[rng.integers(10, size=1000)] + rng.normal(0, 0.1, (1000, 8)),
}


@pytest.mark.parametrize("draw", HONEST.values(), ids=list(HONEST))
def test_honest_repeats_are_left_alone(draw):
    x = draw(np.random.default_rng(0))
    for y in (x, x + 0.1 * noise(*x.shape, seed=1), noise(len(x), seed=1)):
        assert all(is_left_alone(*data) for data in in_three_orders(x, y))


@pytest.mark.parametrize("spread", [0, 0.1, 1])
def test_point_masses_at_the_ends_are_neither_copies_nor_a_series(spread):
    x, y = noise(500).clip(-1, 1), (noise(500) + spread * noise(500, seed=1)).clip(-1, 1)
    assert all(arranged_of(*data).are_independent for data in in_three_orders(x, y))


def test_a_function_of_a_code_is_left_alone():
    code = np.random.default_rng(0).integers(200, size=800)
    assert is_left_alone(code, noise(200)[code])
    assert is_left_alone(pd.DataFrame({"town": [f"t{town}" for town in code], "region": code % 7}), noise(200)[code])


def test_an_expanded_table_of_counts_is_left_alone():
    counts = np.random.default_rng(0).integers(50, 200, size=12)
    assert is_left_alone(np.repeat(np.arange(12) % 4, counts), np.repeat(np.arange(12) // 4, counts))


@quick
@given(seeds, st.integers(20, 60), st.integers(1, 30), st.sampled_from([1, 2, 5, 10**6]), st.booleans())
def test_any_small_table_can_still_be_split(seed, rows, width, levels, walks):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(levels, size=(2, rows, width))[:, rng.integers(rows, size=rows)]
    pairs = arranged_of(*((x.cumsum(0), y.cumsum(0)) if walks else (x, y)))
    suspected_groups(pairs)
    tested = np.concatenate([fold.test for fold in make_folds(pairs, 5, 0.2, 0)])
    np.testing.assert_array_equal(np.sort(pairs.source_rows[tested]), np.arange(rows))
