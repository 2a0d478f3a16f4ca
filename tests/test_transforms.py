import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, rankdata

from mine.transforms import NormalScores, harmonics, whitening
from tests.helpers import normal

VALUES = st.lists(st.floats(-1e12, 1e12, allow_subnormal=False) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=300)


def column(values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


@given(VALUES, VALUES)
def test_normal_scores_are_finite_and_keep_order_and_ties(train, new):
    values = np.sort(train + new)
    scores = NormalScores.fit(column(train))(column(values))[:, 0].numpy()
    assert np.isfinite(scores).all()
    assert (np.diff(scores) >= -1e-6).all()
    assert (np.diff(scores)[np.diff(values) == 0] == 0).all()


@pytest.mark.parametrize("draw", [lambda rng: rng.standard_cauchy(5000), lambda rng: rng.poisson(2, 5000)])
def test_they_are_those_of_the_middle_ranks_but_in_the_far_tails(draw):
    values = column(draw(np.random.default_rng(0)))
    exact = norm.ppf((rankdata(values[:, 0]) - 0.5) / 5000)
    inner = np.abs(exact) < 2.5
    assert NormalScores.fit(values)(values)[inner, 0].numpy() == pytest.approx(exact[inner], abs=0.06)


def test_with_their_determinant_they_give_a_density():
    fitted = NormalScores.fit(column(np.random.default_rng(0).exponential(size=500)), coarseness=2)
    grid = np.sinh(np.linspace(-12, 12, 400_001)) / 10
    scores, log_det = fitted.with_log_det(column(grid))
    assert np.trapezoid(norm.pdf(scores[:, 0]) * log_det.exp().numpy(), grid) == pytest.approx(1, abs=1e-3)


def test_harmonics_of_a_uniform_are_orthonormal():
    waves = harmonics(((torch.arange(1000) + 0.5) / 1000)[:, None], torch.arange(1, 6))
    assert (waves.T @ waves / 1000).numpy() == pytest.approx(np.eye(5), abs=1e-4)


def test_whitening_keeps_a_faint_direction_and_drops_a_repeated_column():
    values = torch.tensor(normal(500, 3) * [1, 1, 1e-4] @ normal(3, 4, seed=1))
    white = (values - values.mean(0)) @ whitening(values - values.mean(0))
    assert (white.T @ white / 500).numpy() == pytest.approx(np.eye(3), abs=1e-5)
