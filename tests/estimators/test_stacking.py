"""The weighing alone, of models whose scores are known exactly."""

import numpy as np
import pytest
import torch

from mine.estimators.stacking import fit_stack
from mine.statistics.blocks import Blocking, ScoreBlock
from mine.statistics.bound import held_out_bounds
from tests.helpers import gaussian, normal

ROWS = 1000


def log_ratios(x, y, rho):
    a, b = torch.tensor(x)[:, None], torch.tensor(y)
    return ((rho * a * b - rho**2 * (a**2 + b**2) / 2) / (1 - rho**2) - np.log(1 - rho**2) / 2).float()


def stacked_bound(models, x, y, validation=ROWS):
    """Weighed on the first rows, and measured on the last."""
    blocks = [[ScoreBlock(0, np.arange(validation), model(x[:validation], y[:validation]))] for model in models]
    stack = fit_stack(blocks, Blocking(1024, False, np.arange(validation)), 5000, 4 * ROWS**2)
    scores = stack([model(x[-2 * ROWS :], y[-2 * ROWS :]) for model in models])
    return held_out_bounds([ScoreBlock(0, np.arange(2 * ROWS), scores)])[0].pointwise.mean()


def of_column(at, rho, times=1):
    return lambda x, y: times * log_ratios(x[:, at], y[:, at], rho)


@pytest.mark.parametrize("times", [0.3, 1, 3, 300])
def test_a_model_is_scaled_to_the_truth(times):
    assert stacked_bound([of_column(0, 0.6, times)], *gaussian(1, 0.6, 3000)) == pytest.approx(0.223, abs=0.035)


def test_models_that_see_different_things_are_added_and_twins_are_not():
    x, y = gaussian(2, 0.8, 3000)
    assert stacked_bound([of_column(0, 0.8), of_column(1, 0.8)], x, y) == pytest.approx(1.022, abs=0.06)
    assert stacked_bound([of_column(0, 0.8), of_column(0, 0.8)], x, y) == pytest.approx(0.511, abs=0.04)


@pytest.mark.parametrize("validation", [30, ROWS])
def test_a_model_that_is_worse_than_none_is_dropped(validation):
    assert stacked_bound([of_column(0, 0.9)], normal(3000, 1), normal(3000, 1, seed=1), validation) > -0.02


def test_few_validation_rows_do_not_spoil_a_good_model():
    bounds = [stacked_bound([of_column(0, 0.8)], *gaussian(1, 0.8, 2100, seed), validation=30) for seed in range(8)]
    assert np.mean(bounds) > 0.511 - 0.05


def test_one_wild_row_does_not_decide():
    x, y = gaussian(1, 0.8, 3000)
    x[[5, -5]], y[[5, -5]] = 40, -40
    assert stacked_bound([of_column(0, 0.8)], x, y) == pytest.approx(0.511, abs=0.04)


def test_a_model_that_knows_of_no_outliers_gets_a_floor():
    x, y = gaussian(1, 0.98, 3000)
    y[::20] = normal(150, 1, seed=1)
    truth = np.log(0.05 + 0.95 * log_ratios(x[-2000:, 0], y[-2000:, 0], 0.98).diagonal().exp().numpy()).mean()
    assert stacked_bound([of_column(0, 0.98)], x, y) == pytest.approx(truth, abs=0.025)
