import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn import datasets

from mine import tasks
from tests.data.helpers import noise, notices, pairs_of


def alarmed(x, y, **keys):
    return "dependent_rows" in notices(pairs_of(x, y, **keys))


def autoregressive(phi, seed, rows=2000):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], noise(rows + 500, seed=seed))[500:]


def repeated(subjects, copies, dim, jitter, shuffle):
    subject = np.repeat(np.arange(subjects), copies)
    subject = np.random.default_rng(0).permutation(subject) if shuffle else subject
    x, y = noise(2, subjects, dim)[:, subject] + jitter * noise(2, len(subject), dim, seed=1)
    return x, y, subject


def in_three_orders(x, y):
    orders = [np.argsort(side.reshape(len(side), -1)[:, 0], kind="stable") for side in (x, y)]
    return [(x, y), *((x[order], y[order]) for order in orders)]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "design", [(100, 20, 1, 0.01), (100, 20, 1, 0), (100, 20, 5, 0.1), (100, 20, 200, 0.1), (1000, 2, 3, 0.01)]
)
def test_repeated_subjects_are_noticed_unless_declared(design, shuffle):
    x, y, subject = repeated(*design, shuffle)
    assert alarmed(x, y)
    assert not alarmed(x, y, groups=subject)


def test_repeated_subjects_with_a_label_and_resampled_images():
    x, _, subject = repeated(100, 20, 5, 0.05, shuffle=True)
    assert alarmed(x, subject % 2)
    digits, drawn = datasets.load_digits(), np.random.default_rng(0).integers(1797, size=3600)
    assert alarmed(digits.images[drawn], digits.target[drawn])


@pytest.mark.parametrize("observe", [lambda v: v, lambda v: v + 0.5 * noise(2000), lambda v: v > 0, np.cumsum])
def test_time_series_are_noticed_unless_declared(observe):
    x, y = observe(autoregressive(0.99, 1)), observe(autoregressive(0.99, 2))
    assert alarmed(x, y)
    assert not alarmed(x, y, time=True)


def test_a_clock_among_the_columns_hides_nothing_and_is_no_fault_itself():
    clock = np.linspace(0, 10, 2000)
    assert alarmed(np.column_stack([clock, autoregressive(0.99, 1)]), autoregressive(0.99, 2))
    assert not alarmed(clock, np.sin(clock) + 0.01 * noise(2000))


def test_no_alarm_on_a_wide_mixture_sorted_by_any_column():
    x = noise(10, 100)[np.random.default_rng(0).integers(10, size=1000)] + 0.05 * noise(1000, 100, seed=1)
    for column in (1, 2, 50):
        assert not alarmed(x[x[:, column].argsort()], noise(1000))


def test_the_gap_follows_the_autocorrelation():
    x, y = autoregressive(0.9, 1, 20_000), autoregressive(0.5, 2, 20_000)
    assert pairs_of(x, y, time=True).time_gap == pytest.approx(np.log(0.1) / np.log(0.9), abs=4)
    assert pairs_of(noise(500), noise(500, seed=1), time=True).time_gap == 1
    assert pairs_of(x, y, time_gap=7).time_gap == 7


@pytest.mark.parametrize("rows", [200, 2000])
@pytest.mark.parametrize("suite", ["beyond-normal", "hard", "varied", "held-out"])
def test_no_alarm_on_the_suites_in_any_order(suite, rows):
    samples = {task.name: task.sample(rows) for task in tasks.suite(suite)}
    assert not [name for name, sample in samples.items() if any(alarmed(*data) for data in in_three_orders(*sample))]


@pytest.mark.parametrize("name", ["digits", "wine", "iris", "breast_cancer", "diabetes"])
def test_no_alarm_on_real_data_in_any_order(name):
    assert not any(alarmed(*data) for data in in_three_orders(*getattr(datasets, f"load_{name}")(return_X_y=True)))


HONEST = {
    "continuous": lambda rng: rng.normal(size=500),
    "rounded": lambda rng: rng.normal(size=2000).round(2),
    "heavy-tailed counts": lambda rng: rng.zipf(1.3, 2000),
    "many levels": lambda rng: rng.integers(500, size=2000),
    "bits": lambda rng: rng.integers(2, size=(2000, 8)),
    "counts": lambda rng: rng.poisson(3, (5000, 4)),
    "mostly zero": lambda rng: rng.normal(size=(2000, 3)) * (rng.random((2000, 3)) < 0.3),
    "cycling": lambda rng: np.arange(900) % 10,
    "tight mixture": lambda rng: rng.normal(size=(10, 8))[rng.integers(10, size=1000)] + rng.normal(0, 0.1, (1000, 8)),
}


@pytest.mark.parametrize("draw", HONEST.values(), ids=list(HONEST))
def test_no_alarm_on_ties_and_discrete_data(draw):
    x = draw(np.random.default_rng(0))
    for y in (x, x + 0.1 * noise(*x.shape, seed=1), noise(len(x), seed=1)):
        assert not any(alarmed(*data) for data in in_three_orders(x, y))


def test_no_alarm_on_an_expanded_table_of_counts():
    counts = np.random.default_rng(0).integers(50, 200, size=12)
    assert not alarmed(np.repeat(np.arange(12) % 4, counts), np.repeat(np.arange(12) // 4, counts))
