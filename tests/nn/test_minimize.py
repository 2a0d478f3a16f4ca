"""Minimising: the closed-form critic, the upper bound, and the warning of a fooled critic."""

import math
import warnings
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import mine
from mine import InputError, MILoss
from mine.nn import fooled
from mine.nn.bounds import CLUB, Scores
from mine.nn.kernel_critic import RIDGE, dependence
from tests.nn.helpers import gaussian_pairs, gradients
from tests.nn.test_loss import make, outcome


@pytest.mark.parametrize("width", [3, 30])
def test_the_closed_form_is_kernel_ridge_regression(width):
    x, labels = torch.randn(20, width, dtype=torch.float64), torch.arange(20) % 2
    z, y, eye = x - x.mean(0), labels.double() - 0.5, torch.eye(20, dtype=torch.float64)
    values, vectors = torch.linalg.eigh(z.T @ z)
    z = z @ vectors / (values + values.sum() / 20).sqrt()
    z = z / z.square().sum(1).mean().sqrt()
    kernel = (eye - 1 / 20) @ (z @ z.T + torch.exp(-torch.cdist(z, z).square() / 2)) @ (eye - 1 / 20)
    hat = torch.linalg.solve(kernel + RIDGE * eye, kernel)
    assert dependence(x, labels).item() == pytest.approx((y @ hat @ y / (y @ y) - hat.trace() / 19).item(), abs=1e-6)


def test_its_mean_over_all_pairings_is_zero():
    x, y = (side.double() for side in gaussian_pairs(5, 2))
    assert sum(dependence(x, y[list(order)]) for order in permutations(range(5))).abs() < 1e-9


@given(st.floats(1e-3, 1e3), st.floats(-5, 5))
def test_shrinking_hides_nothing_and_curved_links_are_seen(scale, shift):
    x, _ = gaussian_pairs(64, 2)
    ring = (x.norm(dim=1) > 1.2).long()
    assert dependence(scale * (x + shift), ring).item() == pytest.approx(dependence(x, ring).item(), abs=1e-3)
    assert dependence(x, ring) > 0.4


@pytest.mark.parametrize("options", [{}, {"bound": "club", "critic": "joint"}], ids=str)
def test_a_mask_equals_leaving_the_rows_out_and_a_lone_row_does_no_harm(options):
    mask, (x, y) = torch.arange(12) % 3 > 0, gaussian_pairs(12, 3)
    x[~mask] = math.nan
    mi, x_gradient, critic = outcome(make(3, 3, goal="minimize", **options), x, y, mask=mask)
    expected = outcome(make(3, 3, goal="minimize", **options), x[mask], y[mask])
    assert_close((mi, x_gradient[mask], critic), expected, atol=1e-4, rtol=1e-3)
    assert not x_gradient[~mask].any()
    assert not any(part.any() for part in outcome(make(3, 3, goal="minimize", **options), x[1:2], y[1:2]))


def test_a_batch_of_one_class_or_one_value_pushes_nothing():
    x, labels = torch.randn(100, 3), torch.arange(100) % 2
    for batch in ((x, labels * 0), (x * 0 + 0.3, labels)):
        assert outcome(make(3, 2, goal="minimize", y_kind="label"), *batch)[1].abs().max() < 1e-3


def test_the_trained_critic_and_its_state_are_as_in_the_plain_game():
    (x, y), plain = gaussian_pairs(16, 3), make(3, 3, goal="minimize", critic="separable")
    auto = MILoss(3, 3, goal="minimize", weight=3, hidden=(16, 8))
    auto.load_state_dict(plain.state_dict())
    (mi, x_gradient, critic), expected = outcome(auto, x, y), outcome(plain, x, y)
    assert_close((mi, critic), expected[::2])
    assert_close(auto(x, y), 3 * auto.mi)
    assert_close(x_gradient, 3 * outcome(make(3, 3, goal="minimize"), x, y)[1], atol=1e-5, rtol=1e-3)
    make(3, 3, goal="minimize", weight=3)(y, x.requires_grad_()).backward()
    assert_close(x.grad, x_gradient)  # either side may be the learned one


@pytest.mark.parametrize(("width", "nats"), [(1, 0.2), (4, 0.2), (16, 0.2), (4, 4.6), (4, 9.2), (32, 9.2)])
def test_the_gradient_is_that_of_the_true_mi(width, nats):
    """For z = a x + noise, I = width · ln(1 + a²) / 2."""
    loss_fn, gain = make(width, width, goal="minimize"), torch.tensor(math.expm1(2 * nats / width) ** 0.5)
    gain.requires_grad_()
    for x, noise in torch.randn(30, 2, 128, width):
        (loss_fn(gain * x + noise, x) / 30).backward()
    assert gain.grad.item() == pytest.approx((width * gain / (1 + gain**2)).item(), rel=0.15)


@pytest.mark.parametrize(("classes", "width"), [(2, 2), (5, 5), (2, 16)])
def test_the_gradient_for_a_faint_label_has_about_the_true_size(classes, width):
    """The exact posterior is softmax(gain · z). The kernel shrinks a wider embedding's gradient more."""
    loss_fn, gain = make(width, classes, goal="minimize", y_kind="label"), torch.tensor(0.7, requires_grad=True)

    def draw(rows):
        labels = torch.randint(classes, (rows,))
        return gain * torch.eye(width)[labels] + torch.randn(rows, width), labels

    z, labels = draw(200_000)
    (truth,) = torch.autograd.grad(-nn.functional.cross_entropy(gain * z[:, :classes], labels), gain)
    for _ in range(40):
        (loss_fn(*draw(128)) / 40).backward()
    assert 0.4 < gain.grad / truth < 1.6


def test_a_side_wider_than_the_batch_is_still_pushed_apart():
    gain, loss_fn = torch.tensor(1.0, requires_grad=True), make(4, 200, goal="minimize")
    x, noise = torch.randn(2, 64, 4)
    loss_fn(gain * x + noise, x.repeat(1, 50)).backward()
    assert gain.grad.item() == pytest.approx(2, rel=0.3)


def test_it_compiles_to_one_graph():
    torch.compiler.reset()
    (x, y), compiled = gaussian_pairs(16, 3), make(3, 3, goal="minimize")
    compiled.compile(fullgraph=True, backend="eager")
    assert_close(outcome(compiled, x, y), outcome(make(3, 3, goal="minimize"), x, y))


def test_club_with_the_true_critic_has_its_closed_form():
    """For Gaussians that is ρ² / (1 - ρ²), above the MI of -ln(1 - ρ²) / 2."""
    x, rho = torch.randn(2000), 0.6
    y = rho * x + math.sqrt(1 - rho**2) * torch.randn(2000)
    log_ratio = -((y - rho * x[:, None]) ** 2) / (2 * (1 - rho**2)) + y**2 / 2
    value = CLUB()(Scores(log_ratio.diagonal(), log_ratio, ~torch.eye(2000, dtype=torch.bool))).value
    assert value.item() == pytest.approx(rho**2 / (1 - rho**2), abs=0.06)


def standardized(loss_fn, *sides):
    return [(side - each.mean) / each.spread for side, each in zip(sides, loss_fn.standardize.values(), strict=True)]


def test_club_trains_its_critic_by_likelihood_and_the_encoder_descends_the_bound():
    loss_fn = make(1, 1, "club", "minimize", critic="separable")
    optimizer = torch.optim.Adam(loss_fn.parameters(), lr=0.01)
    for seed in range(80):
        loss_fn.train_critic(*gaussian_pairs(128, seed=seed), optimizer)
    x, y = gaussian_pairs(256, seed=100)
    mi, x_gradient, critic = outcome(loss_fn.eval(), x, y)
    assert 0.83 < mi < 1.3 * 0.81 / 0.19  # the truth, and CLUB's own at ρ = 0.9
    loss_fn.bound.upper(loss_fn.critic(*standardized(loss_fn, x.requires_grad_(), y))).backward(inputs=[x])
    assert_close(x_gradient, x.grad)
    twin = make(1, 1, "infonce").eval()
    twin.load_state_dict(loss_fn.state_dict())
    twin(x, y).backward()
    assert_close(critic, gradients(twin))


def test_club_is_refused_where_it_would_be_raised():
    with pytest.raises(InputError, match="goal='minimize'"):
        MILoss(2, 2, "club")
    with pytest.raises(InputError, match="no lower bound"):
        mine.MINE(2, 2, bound="club")


def warnings_of(loss_fn, rate, batch):
    optimizer = torch.optim.Adam(loss_fn.parameters(), lr=rate)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(90):
            optimizer.zero_grad()
            loss_fn(*batch(step)).backward()
            optimizer.step()
    return [str(warning.message) for warning in caught if warning.category is fooled.FooledCriticWarning]


@pytest.mark.parametrize("critic", ["auto", "separable"])
def test_a_critic_that_lags_is_warned_of_once(critic, monkeypatch):
    monkeypatch.setattr(fooled, "LOOK_EVERY", 3)

    def batch(step):
        return gaussian_pairs(32, seed=step)

    (message,) = warnings_of(make(1, 1, goal="minimize", critic=critic), 1e-6, batch)
    assert "closed form finds" in message
    assert warnings_of(make(1, 1, goal="minimize", critic=critic), 0.01, batch) == []


def test_a_critic_that_is_slow_but_learning_or_spikes_is_not_warned_of():
    def warned(readings):
        watch = fooled.FooledWatch(is_opponent=True)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for reading in readings:
                watch.see(reading, lambda: torch.tensor(0.8))
        return bool(caught)

    spiky = torch.full((600,), 0.4)
    spiky[9::100] = -50
    assert not warned(spiky)
    assert not warned(torch.linspace(0, 0.4, 600))
    assert warned(torch.full((600,), 0.05))


def test_a_bound_that_stays_under_zero_is_warned_of(monkeypatch):
    monkeypatch.setattr(fooled, "LOOK_EVERY", 3)
    critic = nn.Bilinear(1, 1, 1, bias=False)
    nn.init.ones_(critic.weight)
    loss_fn = MILoss(1, 1, goal="minimize", critic=critic)
    (message,) = warnings_of(loss_fn, 1e-6, lambda step: (torch.randn(32), torch.randn(32)))
    assert "worse than guessing" in message
