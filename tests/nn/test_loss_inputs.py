"""The loss does not depend on scale, offset or row order, and can score a map's positions."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from mine.nn.bounds import BOUNDS
from mine.nn.row_mask import shuffled
from tests.nn.helpers import gaussian_pairs
from tests.nn.test_loss import Bilinear, make, outcome, train


@pytest.mark.parametrize("options", [{}, {"goal": "minimize"}, {"x_kind": "map"}, {"x_kind": "positions"}], ids=str)
@given(st.lists(st.floats(-6, 6), min_size=3, max_size=3), st.floats(-20, 20))
def test_no_columns_scale_or_offset_matters(options, powers, offset):
    plain, moved, scale = make(3, 3, **options), make(3, 3, **options), 10 ** torch.tensor(powers)
    for seed in range(2):
        x, y = gaussian_pairs(32, 3, seed=seed)
        x, x_scale = (torch.stack([x, x.square()], 2), scale[:, None]) if "x_kind" in options else (x, scale)
        mi, x_gradient, critic = outcome(moved, x_scale * (x + offset), scale * (y - offset))
        assert_close((mi, x_gradient * x_scale, critic), outcome(plain, x, y), atol=1e-3, rtol=1e-2)


def test_constant_columns_rare_pixels_and_a_bad_batch_do_no_harm():
    def batch(step):
        x, y = gaussian_pairs(128, seed=step)
        return torch.cat([255 * x, torch.full((128, 1), 0.1), 255 * (torch.rand(128, 8) < 1e-3)], 1), y

    loss_fn = make(10, 1)
    loss_fn(batch(0)[0] * math.nan, batch(0)[1])
    train(loss_fn, batch, 200)
    outcomes = [outcome(loss_fn, *batch(1000 + index)) for index in range(11)]
    assert torch.stack([mi for mi, *_ in outcomes]).median().item() == pytest.approx(0.830, abs=0.15)
    assert outcomes[0][1].abs().max() < 1


@pytest.mark.parametrize("training", [False, True])
def test_a_state_stored_without_standardisation_scores_as_it_did(training):
    stored, (x, y) = nn.ModuleList([make(3, 3, "dv")]), gaussian_pairs(16, 3)
    state = {name: value for name, value in stored.state_dict().items() if "standardize" not in name}
    loaded = nn.ModuleList([make(3, 3, "dv")]).train(training)
    loaded.load_state_dict(state)
    for _ in range(2):
        loaded[0](9 * x + 5, y)
        assert loaded[0].mi == stored[0].bound(stored[0].critic(9 * x + 5, y)).value


@pytest.mark.parametrize(
    "labels", [torch.arange(2).repeat_interleave(64), torch.arange(16).repeat(8)], ids=["sorted", "tiled"]
)
def test_an_ordered_batch_gives_the_labels_entropy(labels):
    classes = int(labels.max()) + 1
    loss_fn = make(classes, classes, y_kind="label", negatives=8)
    train(loss_fn, lambda step: (torch.eye(classes)[labels] + 0.1 * torch.randn(128, classes), labels), 150)
    values = [outcome(loss_fn.train(), torch.eye(classes)[labels], labels)[0] for _ in range(20)]
    assert torch.stack(values).mean().item() == pytest.approx(math.log(classes), abs=0.15)


def test_any_two_rows_are_about_as_likely_to_meet():
    orders = torch.stack([shuffled(8, torch.tensor(seed)) for seed in range(2000)])
    meetings = (8 * orders + orders.roll(1, 1)).flatten().bincount(minlength=64).view(8, 8)
    assert (meetings[~torch.eye(8, dtype=torch.bool)] / (2000 / 7) - 1).abs().max() < 0.25


@pytest.mark.parametrize("options", [{}, {"bound": "infonce"}, {"critic": "joint", "negatives": 16}], ids=str)
def test_positions_give_the_mean_of_their_mi(options):
    def batch(step):
        x, y = gaussian_pairs(128, rho=0.7, seed=step)
        second = 0.7 * y + 0.51**0.5 * torch.randn(128, 1)
        return torch.stack([x, second], 2), y

    loss_fn = make(1, 1, x_kind="positions", **{"critic": "separable", **options})
    train(loss_fn, batch, 150)
    held_out = torch.stack([outcome(loss_fn, *batch(1000 + index))[0] for index in range(21)])
    assert held_out.mean().item() == pytest.approx(-math.log(0.51) / 2, abs=0.06)  # both together hold 0.54


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize("critic", ["separable", "joint", "module"])
def test_padding_and_masked_rows_count_for_nothing_among_positions(bound, critic):
    def fresh():
        return make(3, 3, bound, x_kind="positions", critic=Bilinear() if critic == "module" else critic)

    x, y, mask = torch.randn(8, 3, 2, 3), torch.randn(8, 3), torch.arange(8) % 4 > 0
    real = (torch.arange(3) < 2).expand(8, 2, 3)
    x[..., 2], x[~mask] = math.nan, math.nan
    loss_fn = fresh()
    loss_fn((x.requires_grad_(), real), y, mask).backward()
    assert_close((loss_fn.mi, x.grad[mask][..., :2]), outcome(fresh(), x.detach()[mask][..., :2], y[mask])[:2])
    assert x.grad.isfinite().all()
