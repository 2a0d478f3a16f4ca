from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.loggers import CSVLogger

from mine import pipeline
from mine.config.compose import compose
from mine.data.splits import make_folds
from mine.estimators.base import Split
from mine.estimators.chosen import estimators_of
from mine.nn.layers import tensors_of_copy
from mine.statistics.blocks import Blocking
from mine.training.batches import RowOrder
from mine.training.runtime import Runtime
from mine.training.stopping import Stopping, ValidationBound
from tests.data.helpers import pairs_of
from tests.helpers import BRIEF, normal, skewed


def test_a_folds_critic_owes_nothing_to_its_test_rows():
    x, y = skewed(1500)
    pairs, estimator = pairs_of(x, y**2), estimators_of(compose(["preset=fast", "training.max_steps=120"]))[0]
    splits = [
        Split(*fold, [fold], Blocking(1024, False, np.arange(1500))) for fold in make_folds(pairs, 3, 0.2, seed=0)
    ]
    changed = y**2
    changed[splits[0].test] = np.roll(changed[splits[0].test], 1)
    (first,), (second,) = (
        estimator.estimate(one, splits, Runtime(0, torch.device("cpu"), "fp32", False, {}, False)).critic.parts
        for one in (pairs, replace(pairs, y=pairs_of(x, changed).y))
    )
    assert first.architecture == second.architecture
    assert first.architecture.is_corrected
    same = [
        all(map(torch.equal, tensors_of_copy(first.network, fold), tensors_of_copy(second.network, fold)))
        for fold in range(3)
    ]
    assert same == [True, False, False]
    assert first.combinations[0].stack.links == second.combinations[0].stack.links


@pytest.mark.parametrize(("side", "other"), ["xy", "yx"])
def test_the_curves_reach_the_logger_under_the_users_names(tmp_path, side, other):
    label = np.arange(200) % 2
    logger = CSVLogger(tmp_path)
    settings = compose([*BRIEF, "training.validate_every=5", "training.batch_size=16"])
    sides = {side: normal(200, 1, 4, 4) + label[:, None, None, None], other: label}
    pipeline.run(pairs_of(sides["x"], sides["y"]), settings, logger=logger)
    logged = np.genfromtxt(logger.experiment.metrics_file_path, delimiter=",", names=True, deletechars="")
    assert {"bound/training", "bound/validation", "moving_average/log", "grad_norm/total"} < set(logged.dtype.names)
    assert f"gem/p_{other}" not in logged.dtype.names
    exponents = logged[f"gem/p_{side}"][~np.isnan(logged[f"gem/p_{side}"])]
    assert exponents[0] == 3 != exponents[-1]


@given(st.integers(2, 60), st.integers(2, 40), st.integers(1, 3), st.integers(0, 50))
def test_a_batch_depends_on_seed_step_and_rank_alone(rows, size, ranks, step):
    def order(rank):
        return RowOrder([np.arange(rows), np.arange(100, 101 + rows)], size, 0, rank, ranks)

    walked = order(0)
    assert np.array_equal([walked.at(own) for own in range(step + 1)][-1], order(0).at(step))
    first = np.concatenate([order(rank).at(0)[0] for rank in range(ranks)])
    assert len(set(first)) == len(first) or len(first) > rows
    assert walked.at(step)[1].min() >= 100


@pytest.mark.parametrize(
    ("bounds", "best_step", "last_step"),
    [
        ([1.0, 1.005, 1.0, 1.0, 1.0, 2.0], 0, 40),  # luck does not beat the start, and what comes too late is ignored
        ([1.0, 0.5, 0.9, 1.1, 1.0, 1.0, 1.0], 30, 60),  # catching up is progress
        ([1.0, 0.5, 0.7, 0.9, 1.1], 0, 30),  # but not for ever
        ([0.0, 0.5, 0.505, 0.51, 0.51, 0.51, 0.51], 30, 60),
        ([0.0, 5.0, 5.005, 5.01, 5.01], 30, 40),  # the same gains are no progress on a high bound
        ([0.0, 0.5, -0.6], 10, 20),  # a collapse
        ([0.0, 9.0, 7.5, 9.5, 9.5, 9.5, 9.5], 30, 60),  # and what is only noise on a high bound
        ([0.0, 0.5, np.nan, np.nan, np.nan], 10, 40),
    ],
)
def test_stopping(bounds, best_step, last_step):
    stopping = Stopping(patience=20, luck=0.01)
    done = [
        (stopping.is_new_best(10 * i, ValidationBound(bound, 0.0)), stopping.is_done)[1]
        for i, bound in enumerate(bounds)
    ]
    assert (stopping.best_step, 10 * done.index(True)) == (best_step, last_step)


@pytest.mark.parametrize(("needs_lead", "steps"), [(True, 30), (False, 40)])
def test_a_network_that_only_draws_level_with_its_start_is_given_up(needs_lead, steps):
    stopping, step = Stopping(patience=20, luck=0.01, needs_lead=needs_lead), -10
    while not stopping.is_done:
        stopping.is_new_best(step := step + 10, ValidationBound(1.0, 0.0))
    assert step == steps
