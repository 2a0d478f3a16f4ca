import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, rankdata

from mine.estimators.critic.preprocessing.quantiles import QuantileMap

VALUES = st.lists(st.floats(-1e12, 1e12) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=300)


def column(values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


@given(VALUES, VALUES)
def test_the_map_is_finite_and_keeps_order_and_ties(train, new):
    values = np.sort(train + new)
    scores = QuantileMap.fit(column(train))(column(values))[:, 0].numpy()
    assert np.isfinite(scores).all()
    assert (np.diff(scores) >= -1e-6).all()
    assert (np.diff(scores)[np.diff(values) == 0] == 0).all()


@pytest.mark.parametrize("draw", [lambda rng: rng.standard_cauchy(5000), lambda rng: rng.poisson(2, 5000)])
def test_it_gives_the_normal_scores_of_the_middle_ranks(draw):
    values = column(draw(np.random.default_rng(0)))
    exact = norm.ppf((rankdata(values[:, 0]) - 0.5) / 5000)
    assert QuantileMap.fit(values)(values)[:, 0].numpy() == pytest.approx(exact, abs=0.06)
