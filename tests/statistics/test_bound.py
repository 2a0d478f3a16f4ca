"""The evaluation alone, under critics that are known exactly."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch import nn

from mine.data.splits import make_folds
from mine.estimators.critic.combination import Combination, combined_scores
from mine.estimators.critic.inputs import Inputs
from mine.estimators.critic.preprocessing.maps import RawMap
from mine.estimators.critic.scoring import Scorer
from mine.estimators.stacking import Link, Stack
from mine.nn.critics import SeparableCritic
from mine.nn.gaussian import gaussian_factors
from mine.statistics.blocks import Blocking
from mine.statistics.bound import held_out_bounds
from mine.statistics.inference import StandardError, rotation_p_value, units
from tests.data.helpers import pairs_of
from tests.helpers import gaussian, normal

IDENTITY = Combination(Stack((Link((20.0,), (1.0,)),), 20.0, -60.0, 20.0), ())


class GaussianCritic(SeparableCritic):
    def __init__(self, rho, scale):
        super().__init__(nn.Identity(), nn.Identity())
        self.rho, self.scale = torch.tensor([rho]), scale

    def embed(self, x, y):
        u, v = gaussian_factors(x, y, self.rho)
        return self.scale * u, v


def held_out(x, y, rho, groups=None, negatives=2048, scale=1, ensemble=1):
    pairs = pairs_of(x, y, groups=groups)
    folds = make_folds(pairs, 2, 0.2, seed=0, ensemble=ensemble)
    sides = (Inputs(side, [RawMap(())] * len(folds), torch.device("cpu")) for side in (pairs.x, pairs.y))
    blocking = Blocking(negatives, False, units(pairs))
    scorer, critic = Scorer(*sides, blocking, 100), GaussianCritic(rho, scale)
    score = partial(combined_scores, critic, scorer, [IDENTITY] * len(folds))
    return pairs, held_out_bounds(blocking.blocks(score, [fold.test for fold in folds[::ensemble]]), rotates=True)


def bound(folds):
    return np.concatenate([fold.pointwise for fold in folds]).mean()


@pytest.mark.parametrize("group_size", [1, 5])
def test_it_matches_a_float64_reference(group_size):
    x, y = (side.clip(-3, 3) for side in gaussian(1, 0.8, 400))
    groups = np.arange(400) // group_size
    _, (fold, _) = held_out(x, y, 0.8, groups if group_size > 1 else None)
    a, b, group = x[fold.rows], y[fold.rows].T, groups[fold.rows]
    scores = (0.8 * a * b - 0.32 * (a**2 + b**2)) / 0.36
    terms = [*scores[group[:, None] != group], scores.diagonal().mean()]
    assert fold.pointwise == pytest.approx(scores.diagonal() - logsumexp(terms) + np.log(len(terms)), abs=1e-4)
    assert fold.rotations[0][3] == pytest.approx(np.roll(scores, -3, axis=1).trace(), rel=1e-4)


def test_small_panels_count_every_row_once_and_add_no_bias():
    x, y = gaussian(1, 0.99, 6000)
    (_, small), (_, large) = held_out(x, y, 0.99, negatives=64), held_out(x, y, 0.99)
    assert sorted(np.concatenate([fold.rows for fold in small])) == list(range(6000))
    assert bound(small) == pytest.approx(bound(large), abs=0.02)


def test_an_ensemble_is_scored_as_the_mean_of_its_members():
    x, y = (side.clip(-3, 3) for side in gaussian(1, 0.8, 600))
    scales = torch.tensor([0.5, 1.5, 1.2, 0.8]).reshape(4, 1, 1)
    _, together = held_out(x, y, 0.8, negatives=64, scale=scales, ensemble=2)
    _, exact = held_out(x, y, 0.8, negatives=64)
    for ours, theirs in zip(together, exact, strict=True):
        assert ours.pointwise == pytest.approx(theirs.pointwise, abs=1e-4)


def test_the_interval_covers_the_bound():
    covered = []
    for seed in range(150):
        pairs, folds = held_out(*gaussian(1, 0.8, 200, seed), 0.8)
        error = StandardError(np.concatenate([fold.influence for fold in folds]), units(pairs))
        covered.append(abs(bound(folds) - 0.511) < error.reach)
    assert 0.9 <= np.mean(covered) < 0.995


@pytest.mark.parametrize("group_size", [1, 10])
def test_the_p_value_raises_few_false_alarms(group_size):
    groups = np.arange(200) // group_size
    p_values = []
    for seed in range(80):
        x, y = normal(2, 200, seed=seed)[:, groups] + 0.01 * normal(2, 200, seed=seed + 1000)
        p_values.append(rotation_p_value(held_out(x, y, 0.5, groups)[1], seed))
    assert np.mean(np.array(p_values) < 0.05) <= 0.05
    assert min(p_values) < 0.15
