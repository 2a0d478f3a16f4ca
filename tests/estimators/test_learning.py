"""The closed-form stages can carry an estimate alone. These fail unless MINE's network learns."""

import numpy as np
import pytest

import mine
from scripts.bench.stages import without
from tests.helpers import gaussian

NETWORK_ALONE = ["critic.correction=[]", "training.max_steps=90"]


def fast(x, y, *overrides):
    return mine.estimate(x, y, overrides=["preset=fast", "estimator=critic", "evaluation.baselines=false", *overrides])


def gain_in_training(result):
    validation = np.mean(result.curves.validation, axis=1)
    return validation.max() - validation[0]


def test_from_nothing_it_learns_the_information_of_gaussians():
    with without("initialisation"):
        result = fast(*gaussian(2, 0.8, 3000), *NETWORK_ALONE)
    assert result.mi == pytest.approx(1.022, abs=0.1)
    assert gain_in_training(result) > 0.8


def test_it_learns_a_parity_of_three_that_no_closed_form_sees():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    result = fast(x, x.prod(1) > 0, "training.max_steps=150")
    assert gain_in_training(result) > 0.4
    assert 0.5 < result.mi <= np.log(2)


def test_it_improves_on_its_initialisation():
    x, y = mine.tasks.get("clusters").sample(4000, 0)
    assert gain_in_training(fast(x, y, "critic.correction=[]", "training.max_steps=150")) > 0.1
