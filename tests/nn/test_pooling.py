import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from mine import GeM, InputError
from mine.nn.optim import parameter_groups
from tests.nn.helpers import value_and_gradient


def test_worked_example():
    gem = GeM(3.0)
    value, _ = value_and_gradient(gem, torch.arange(4.0).view(1, 1, 4))
    assert value.item() == pytest.approx(2.08008, abs=1e-5)
    assert gem.exponent.grad.item() == pytest.approx(0.17028, abs=1e-5)


@pytest.mark.parametrize(
    ("values", "p", "dtype", "expected"),
    [
        ([50] * 4, 3, torch.float16, 50),
        ([60_000] * 4, 8, torch.float16, 60_000),
        ([0] * 4, 8, torch.float32, 0),
        ([0] * 4, 8, torch.float16, 0),
        ([-1, 0, 2, 3], 3, torch.float32, (35 / 4) ** (1 / 3)),
    ],
)
def test_awkward_inputs_give_finite_values_and_gradients(values, p, dtype, expected):
    gem = GeM(p)
    value, gradient = value_and_gradient(gem, torch.tensor([[values]], dtype=dtype))
    assert value.item() == pytest.approx(expected, abs=1e-5)
    assert gradient.isfinite().all()
    assert gem.exponent.grad.isfinite()


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.lists(st.floats(1, 30), min_size=2, max_size=2))
def test_matches_the_float64_formula_and_lies_between_mean_and_max(spatial, exponents):
    gem, x = GeM(channels=2), torch.rand(3, 2, *spatial) * 20 + 0.01
    gem.exponent.data = torch.tensor(exponents)
    p = gem.exponent.detach().double()
    expected = value_and_gradient(lambda v: v.double().flatten(2).pow(p[:, None]).mean(2).pow(1 / p), x)
    value, gradient = value_and_gradient(gem, x)
    assert_close((value.double(), gradient), expected, rtol=1e-4, atol=1e-6)
    assert (x.flatten(2).mean(2) <= value * 1.00001).all()
    assert (value <= x.flatten(2).amax(2) * 1.00001).all()


@pytest.mark.parametrize("filler", [0, 99, math.nan, math.inf])
def test_padding_changes_nothing(filler):
    gem, x = GeM(), torch.rand(3, 2, 6)
    mask = torch.arange(6) < torch.tensor([[6], [2], [0]])
    value, gradient = value_and_gradient(gem, x.masked_fill(~mask[:, None], filler), mask)
    assert gem.exponent.grad.isfinite()
    assert_close((value[1:2], gradient[1:2, :, :2]), value_and_gradient(gem, x[1:2, :, :2]))
    assert not gradient[1, :, 2:].any()
    assert not value[2].any()
    assert not gradient[2].any()


def test_the_exponent_stays_at_one_or_above_and_can_leave_again():
    gem, x = GeM(1.0), torch.rand(4, 2, 9)
    optimizer = torch.optim.Adam(gem.parameters(), lr=0.1)
    for sign in (1, -1):  # pooled values rise with p
        for _ in range(30):
            optimizer.zero_grad()
            (sign * gem(x).sum()).backward()
            optimizer.step()
            assert gem.p >= 1
        assert gem.p < 1.2 if sign == 1 else gem.p > 2


def spikes(rows):
    """One of 64 values is raised in half of the rows: plain to the maximum, lost in the mean."""
    x, labels = torch.rand(rows, 1, 64), torch.arange(rows) % 2
    x[:, 0, 0] += labels
    return x, labels.float()


def test_the_exponent_moves_towards_max_pooling_and_beats_the_average():
    def accuracy(gem):
        model = nn.Sequential(gem, nn.BatchNorm1d(1), nn.Linear(1, 1), nn.Flatten(0))
        optimizer = torch.optim.Adam(parameter_groups(model, lr=0.02))
        for _ in range(200):
            x, labels = spikes(128)
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(model(x), labels).backward()
            optimizer.step()
        x, labels = spikes(2000)
        return ((model.eval()(x) > 0) == labels).float().mean()

    learned = GeM(1.0)
    assert accuracy(learned) > 0.9
    assert learned.p > 8
    assert accuracy(GeM(1.0).requires_grad_(False)) < 0.65


def test_exponents_get_their_own_rate_and_no_decay():
    linear, shared, per_channel = nn.Linear(2, 2), GeM(), GeM(channels=4)
    groups = parameter_groups(nn.ModuleList([linear, shared, per_channel, shared]), lr=0.5, weight_decay=0.1)
    assert [(group["lr"], group["weight_decay"]) for group in groups] == [(0.5, 0.1), (5, 0), (50, 0)]
    assert [set(group["params"]) for group in groups] == [set(m.parameters()) for m in (linear, shared, per_channel)]
    assert len(parameter_groups(linear, lr=0.5)) == 1


def test_bad_input():
    with pytest.raises(InputError, match="at least 1"):
        GeM(0.5)
    with pytest.raises(InputError, match=r"\(batch, 4, \*spatial\), not \(2, 1, 5\)"):
        GeM(channels=4)(torch.ones(2, 1, 5))
    with pytest.raises(InputError, match=r"not \(2, 5\)"):
        GeM()(torch.ones(2, 5))
    with pytest.raises(InputError, match=r"mask of shape \(2, 5\)"):
        GeM()(torch.ones(2, 1, 5), torch.ones(2, 1, dtype=torch.bool))
