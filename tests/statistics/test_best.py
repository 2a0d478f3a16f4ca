import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.statistics.best import FIXED_MODEL, NETWORK, Bracket, bracket
from mine.statistics.verdict import agreed, best_range
from tests.helpers import normal

ROWS = np.arange(300)


def regression_scores(seed, columns=30):
    """Each row's log density ratio under least squares: fitted without that row, and with it. The truth is ½ ln 5."""
    x, noise = normal(len(ROWS), columns, seed=seed), normal(len(ROWS), seed=seed + 1000)
    y, hat = 2 * x[:, 0] + noise, x @ np.linalg.pinv(x)
    errors = (y - hat @ y) / (1 - hat.diagonal()), y - hat @ y
    return [(np.log(5) + y**2 / 5 - error**2) / 2 for error in errors]


def test_half_of_the_gap_is_what_the_parameters_cost():
    found = [bracket(held, held, seen, FIXED_MODEL, ROWS, "") for held, seen in map(regression_scores, range(60))]
    assert np.mean([one.value for one in found]) < np.log(5) / 2 - 0.04
    assert np.mean([one.estimate for one in found]) == pytest.approx(np.log(5) / 2, abs=0.015)


def test_overfitting_alone_adds_nothing():
    held = 0.1 * normal(len(ROWS))
    assert bracket(held, held, held + 5, NETWORK, ROWS, "").estimate == pytest.approx(held.mean())


@given(
    st.floats(-0.5, 30),
    st.floats(0, 3),
    st.floats(0, 1),
    st.floats(0, 1),
    st.sampled_from(["", "unchecked"]),
    st.just(math.inf) | st.floats(0.1, 5),
)
def test_the_range_holds_the_estimate_and_starts_at_zero_exactly_if_none_was_found(value, bias, reach, p, doubt, most):
    found = Bracket(value, value + bias, value + 2 * bias, ROWS, doubt)
    estimate, (low, high) = best_range(found, reach, p, len(ROWS), 0.01, (most, most + 0.01))
    assert 0 <= low <= estimate <= high <= most + 0.01 and low < high
    assert (low > 0) == (p < 0.05)
    assert (high == math.inf) == (bool(doubt) and most == math.inf)
    low, high = agreed(value, reach, p, len(ROWS))
    assert low < value < high and (p < 0.05 or low <= 0)
