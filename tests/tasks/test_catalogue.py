import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mine import tasks
from mine.errors import InputError

EVERY_TASK = [task for name in tasks.SUITES for task in tasks.suite(name)]


def test_the_published_suites_are_whole_and_no_name_is_used_twice():
    assert (len(tasks.suite("beyond-normal")), len(tasks.suite("hard"))) == (40, 12)
    assert len({task.name for task in EVERY_TASK}) == len(EVERY_TASK)


@pytest.mark.parametrize("task", EVERY_TASK, ids=lambda task: task.name)
def test_a_sample_is_finite_and_set_by_its_seed(task):
    first, again, other = task.sample(50, seed=1), task.sample(50, seed=1), task.sample(50, seed=2)
    for side in (0, 1):
        assert len(first[side]) == 50
        assert len(task.sample(1)[side]) == 1
        assert first[side].dtype.kind == "U" or np.isfinite(first[side]).all()
        assert np.array_equal(first[side], again[side])
        assert not np.array_equal(first[side], other[side])


@pytest.mark.parametrize(
    ("name", "nats"),
    [
        ("wiggly-1v1-normal-0.75", 0.4133),
        ("1v1-additive-0.1", 1.7094),
        ("multinormal-dense-50-50-0.5", 1.6243),
        ("spiral-normal_cdf-multinormal-sparse-25-25-2-2.0", 1.0217),
        ("asinh-student-identity-1-1-1", 0.2242),
        ("student-identity-5-5-3", 0.2985),
        ("rotated-cubic-6", 6.0),
        ("embedded-4-in-256-4", 4.0),
    ],
)
def test_known_values(name, nats):
    assert tasks.get(name).mi == pytest.approx(nats, abs=1e-4)


def test_the_monte_carlo_truth_of_a_mixture_is_the_published_one():
    assert tasks.get("mixture-32").mi == pytest.approx(6.891, abs=0.05)


@pytest.mark.parametrize("prefix", ["normal_cdf-1v1", "half_cube-1v1", "wiggly-1v1", "1v1-bimodal"])
def test_maps_of_one_coordinate_keep_its_order(prefix):
    task = next(task for task in EVERY_TASK if task.name.startswith(prefix))
    for side, base in zip(task.sample(2000), tasks.get("1v1-normal-0.75").sample(2000), strict=True):
        assert np.array_equal(side.argsort(0), base.argsort(0))
        assert not np.allclose(side, base)


def test_the_bimodal_marginals_are_their_mixtures():
    x, y = tasks.get("1v1-bimodal-0.75").sample(5000)
    cdf = stats.norm.cdf
    assert stats.kstest(x[:, 0], lambda v: 0.3 * cdf(v) + 0.7 * cdf(v, 5)).pvalue > 0.01
    assert stats.kstest(y[:, 0], lambda v: 0.5 * cdf(v, -1) + 0.5 * cdf(v, 3)).pvalue > 0.01


def test_the_spiral_can_be_turned_back():
    turned = tasks.get("spiral-multinormal-sparse-5-5-2-2.0").sample(100)
    for side, base, first in zip(turned, tasks.get("multinormal-sparse-5-5-2-2.0").sample(100), (0, 1), strict=True):
        angle, (a, b) = (side**2).sum(1) / 5, side.T[first : first + 2].copy()
        side[:, first] = a * np.cos(angle) + b * np.sin(angle)
        side[:, first + 1] = b * np.cos(angle) - a * np.sin(angle)
        np.testing.assert_allclose(side, base, atol=1e-12)


def test_the_embedding_can_be_undone_by_one_map_for_every_seed():
    def before_softplus(seed):
        return np.log(np.expm1(tasks.get("embedded-4-in-256-1").sample(2000, seed)[0]))

    def latent(seed):
        return tasks.gaussian(4, 0.5).sample(2000, seed)[0]

    decoder = np.linalg.lstsq(before_softplus(0), latent(0))[0]
    assert np.median(abs(before_softplus(1) @ decoder - latent(1))) < 0.01


@given(st.integers(1, 30), st.floats(-0.99, 0.99))
def test_a_gaussian_has_the_correlation_and_the_information_that_it_names(dim, rho):
    task = tasks.gaussian(dim, rho)
    x, y = task.sample(4000)
    assert np.corrcoef(x[:, -1], y[:, -1])[0, 1] == pytest.approx(rho, abs=0.07)
    assert task.mi == pytest.approx(-dim / 2 * np.log1p(-(rho**2)), abs=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tasks.get("chequerboard"), "nearest names are: checkerboard"),
        (lambda: tasks.suite("easy"), "Choose from: beyond-normal"),
        (lambda: tasks.gaussian(2, 1.0), "rho < 1"),
        (lambda: tasks.gaussian(2, float("nan")), "rho < 1"),
        (lambda: tasks.get("ring").sample(0), "rows >= 1"),
    ],
)
def test_a_bad_request_says_what_would_do(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_importing_the_tasks_loads_nothing_heavy():
    code = "import sys, mine.tasks; sys.exit(bool({'torch', 'pandas', 'scipy.stats'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
