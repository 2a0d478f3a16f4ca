import math

import pytest
import torch
from torch.testing import assert_close

from mine.nn.bounds import BOUNDS, Scores
from tests.nn.helpers import gradients, weights
from tests.nn.two_ranks import Folds, Penalised, history, rows_of
from tests.ranks import run_two_ranks


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run_two_ranks("tests.nn.two_ranks", tmp_path_factory.mktemp("ranks"))


def same_pairs_in_one_process(model, step, encoder):
    """The bound on both ranks' rows, with negatives only between rows of the same rank."""
    x, y, masks = zip(*(rows_of(rank, step) for rank in range(2)), strict=True)
    masks = [mask & (mask.sum() > 1) for mask in masks]
    sides = zip(model.loss_fn.standardize.values(), (encoder(torch.cat(x)), torch.cat(y)), strict=True)
    positive, negative, keep, _ = model.loss_fn.critic(*(each(side, torch.cat(masks), False) for each, side in sides))
    keep = keep & torch.block_diag(*(mask[:, None] & mask for mask in masks))
    surrogate, model.mi = model.loss_fn.bound(Scores(positive, negative, keep, torch.cat(masks)))
    model.loss_fn.calls += 1
    return -surrogate


def test_folds_get_the_gradient_and_average_of_one_process(ranks):
    model = Folds()
    assert_close(ranks[0]["folds"], history(model, lambda step: model([0, 1], step)))
    assert_close(ranks[0]["folds"], ranks[1]["folds"], rtol=0, atol=0)


@pytest.mark.parametrize("case", [*BOUNDS, "compiled"])
def test_the_loss_gets_the_gradient_of_one_process_however_the_labels_fall(ranks, case):
    model = Penalised("mine" if case == "compiled" else case)
    for weight in model.encoder.parameters():
        weight.register_hook(torch.neg)  # the goal is to minimize
    assert_close(ranks[0][case], history(model, lambda step: same_pairs_in_one_process(model, step, model.encoder)))
    assert_close(ranks[0][case], ranks[1][case], rtol=0, atol=0)


def test_extra_critic_steps_are_those_of_one_process(ranks):
    model = Penalised("mine")
    same_pairs_in_one_process(model, 1, torch.nn.Identity()).backward()
    assert_close(ranks[0]["extra steps"], weights(model.loss_fn) - 0.1 * gradients(model.loss_fn))
    assert ranks[0]["extra steps"].equal(ranks[1]["extra steps"])


def test_the_average_pools_unequal_batches_and_skips_one_that_overflowed_anywhere(ranks):
    pooled = 100 + math.log((1 + math.e + math.e**2) / 3)
    assert [rank["averages"]["shared"].item() for rank in ranks] == pytest.approx([pooled] * 2)
    assert [rank["averages"]["own"].item() for rank in ranks] == pytest.approx([100, 101 + math.log((1 + math.e) / 2)])
