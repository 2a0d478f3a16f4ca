import copy
import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from mine import InputError, MILoss
from mine.nn.bounds import BOUNDS
from mine.nn.optim import parameter_groups
from mine.nn.row_mask import shuffled
from tests.nn.helpers import gaussian_pairs, gradients, weights

each_bound = pytest.mark.parametrize("bound", BOUNDS)


def make(*arguments, **options):
    """The same weights every time."""
    torch.manual_seed(0)
    return MILoss(*arguments, **{"hidden": (16, 8), **options})


def outcome(loss_fn, x, y, **options):
    """The bound, the gradient in x and that in the critic."""
    x = x.clone().requires_grad_()
    loss_fn.zero_grad()
    loss_fn(x, y, **options).backward()
    return loss_fn.mi, x.grad, gradients(loss_fn)


def train(loss_fn, batch, steps, *others, lr=0.01):
    optimizer = torch.optim.Adam(parameter_groups(nn.ModuleList([loss_fn, *others]), lr=lr))
    for step in range(steps):
        optimizer.zero_grad()
        loss_fn(*batch(step)).backward()
        optimizer.step()
    loss_fn.eval()


@pytest.mark.parametrize(
    "options", [{"bound": bound} for bound in BOUNDS] + [{"critic": "joint", "negatives": 8}], ids=str
)
def test_the_critic_finds_the_mi_of_gaussians(options):
    loss_fn = make(1, 1, **options)
    train(loss_fn, lambda step: gaussian_pairs(128, seed=step), 400)
    train(loss_fn.train(), lambda step: gaussian_pairs(128, seed=400 + step), 100, lr=0.002)  # to settle
    held_out = torch.stack([outcome(loss_fn, *gaussian_pairs(256, seed=1000 + index))[0] for index in range(11)])
    assert held_out.median().item() == pytest.approx(0.830, abs=0.1)


@pytest.mark.parametrize(("goal", "kept"), [("maximize", 0), ("minimize", 1)])
def test_the_encoder_moves_towards_the_goal(goal, kept):
    # Only the first of two columns tells of y. The encoder chooses a direction.
    loss_fn, angle = make(1, 1, goal=goal), nn.ParameterList([torch.tensor(math.pi / 4)])

    def batch(step):
        x, y = gaussian_pairs(128, dim=2, seed=step)
        return x[:, 0] * angle[0].cos() + x[:, 1] * angle[0].sin(), y[:, 0]

    train(loss_fn, batch, 300, angle)
    assert angle[0].item() == pytest.approx(kept * math.pi / 2, abs=0.25)


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
@pytest.mark.parametrize("weight", [0, 0.3, 1, 4])
def test_goal_and_weight_act_on_the_encoders_alone(goal, sign, weight):
    x, y = gaussian_pairs(16, 3)
    plain, leaves = make(3, 3), [x.clone().requires_grad_(), y.clone().requires_grad_()]
    standard = [(leaf - leaf.detach().mean(0)) / leaf.detach().std(0, correction=0) for leaf in leaves]
    bound = plain.bound(plain.critic(*standard)).surrogate
    (-bound).backward()

    loss_fn = make(3, 3, goal=goal, weight=weight, critic="separable")
    loss = loss_fn(x.requires_grad_(), y.requires_grad_())
    loss.backward()
    assert not loss_fn.mi.requires_grad
    assert_close((loss_fn.mi, loss), (bound, -sign * weight * bound))
    assert_close([x.grad, y.grad], [sign * weight * leaf.grad for leaf in leaves])
    assert_close(gradients(loss_fn), gradients(plain))


def test_the_ramp_follows_training_calls_or_the_given_step():
    x, y = gaussian_pairs(16, 3)
    _, full, critic = outcome(make(3, 3, "dv"), x, y)
    loss_fn = make(3, 3, "dv", weight=2, ramp=4)
    for share in (0, 0.25, 0.5, 0.75, 1, 1):
        loss_fn.eval()(x, y)
        assert_close(outcome(loss_fn.train(), x, y)[1:], (2 * share * full, critic))
    assert_close(outcome(loss_fn, x, y, step=1)[1], 0.5 * full)
    assert_close(outcome(loss_fn, x, y, step=torch.tensor(0.5))[1], 0.25 * full)


@each_bound
@given(st.lists(st.booleans(), min_size=2, max_size=9).filter(lambda flags: sum(flags) > 1))
def test_a_mask_equals_leaving_the_rows_out(bound, flags):
    mask, (x, y) = torch.tensor(flags), gaussian_pairs(len(flags), 3)
    x[~mask], y[~mask] = math.nan, math.inf
    mi, x_gradient, critic = outcome(make(3, 3, bound), x, y, mask=mask)
    assert_close((mi, x_gradient[mask], critic), outcome(make(3, 3, bound), x[mask], y[mask]))
    assert not x_gradient[~mask].any()


def test_scattered_labelled_rows_still_meet_under_one_shift():
    (x, y), mask = gaussian_pairs(9, 3), torch.arange(9) % 3 == 0
    loss_fn = make(3, 3, negatives=1)
    loss_fn(x, y, mask)
    order = shuffled(9, torch.tensor(0))
    rows = (side[order[mask[order]]] for side in (x, y))
    scores = loss_fn.critic(*((side - side.mean(0)) / side.std(0, correction=0) for side in rows)).negative
    assert_close(loss_fn.mi, scores.diagonal().mean() - scores.diagonal(1).exp().mean().log())


class Bilinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(3) / 2 + 0.1)

    def forward(self, x, y):
        return (x.flatten(1) @ self.matrix * y).sum(1, keepdim=True)


@each_bound
@pytest.mark.parametrize("critic", ["separable", "joint", "own"])
@pytest.mark.parametrize(("rows", "labelled"), [(1, None), (5, 1), (5, 0)])
def test_fewer_than_two_rows_do_no_harm(bound, critic, rows, labelled):
    loss_fn = make(3, 3, bound, critic=Bilinear() if critic == "own" else critic, negatives=2)
    loss_fn(*gaussian_pairs(8, 3))
    before = copy.deepcopy(loss_fn.bound.state_dict())
    mask = None if labelled is None else torch.arange(rows) < labelled
    assert not any(part.any() for part in outcome(loss_fn, *gaussian_pairs(rows, 3), mask=mask))
    assert_close(loss_fn.bound.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("mask", [None, torch.tensor([1, 1, 0, 1, 0, 1]).bool()])
def test_a_critic_of_ones_own_takes_any_shape(mask):
    critic, (x, y) = Bilinear(), gaussian_pairs(6, 3)
    loss_fn = MILoss(None, 3, critic=critic)
    loss_fn(x.view(6, 1, 3, 1), y, mask)
    scores = x @ critic.matrix @ y.T if mask is None else x[mask] @ critic.matrix @ y[mask].T
    others = scores[~torch.eye(len(scores), dtype=torch.bool)]
    assert_close(loss_fn.mi, scores.diagonal().mean() - others.exp().mean().log())


@pytest.mark.parametrize("critic", ["separable", "joint"])
def test_padded_signed_sequences_against_partly_missing_labels(critic):
    def batch(_, rows=64):
        labels, x = torch.randint(2, (rows,)), torch.randn(rows, 2, 8) * 0.1
        x[:, 0, 1] -= 2 * labels
        real = torch.arange(8) < torch.randint(2, 9, (rows, 1))
        known = torch.rand(rows) < 0.7
        return (x.masked_fill(~real[:, None], math.nan), real), labels.masked_fill(~known, -100), known

    loss_fn = make(2, 2, x_kind="map", y_kind="label", critic=critic)
    train(loss_fn, batch, 100)
    loss_fn(*batch(0, rows=400))
    assert loss_fn.mi.item() == pytest.approx(math.log(2), abs=0.04)


def test_accumulated_gradients_add_up():
    batches = [gaussian_pairs(8, 3, seed=seed) for seed in range(3)]
    stepwise, at_once = make(3, 3, goal="minimize"), make(3, 3, goal="minimize")
    expected = sum(outcome(stepwise, *batch)[2] for batch in batches) / 3
    sum(at_once(*batch) / 3 for batch in batches).backward()
    assert_close(gradients(at_once), expected)


def test_copies_and_reloads_take_the_same_next_step():
    loss_fn, reloaded, (x, y) = make(3, 3, ramp=5), MILoss(3, 3, ramp=5, hidden=(16, 8)), gaussian_pairs(8, 3)
    outcome(loss_fn, 3 * x, y)
    reloaded.load_state_dict(loss_fn.state_dict())
    steps = [outcome(each, x, y) for each in (copy.deepcopy(loss_fn), reloaded, loss_fn)]
    assert_close(steps[:2], [steps[2]] * 2, rtol=0, atol=0)


def test_eval_mode_changes_no_state():
    loss_fn = make(3, 3)
    loss_fn(*gaussian_pairs(8, 3))
    before = copy.deepcopy(loss_fn.state_dict())
    with torch.inference_mode():
        loss_fn.eval()(*gaussian_pairs(8, 3, seed=1))
    assert_close(loss_fn.state_dict(), before, rtol=0, atol=0)


@each_bound
@pytest.mark.parametrize("critic", ["separable", "joint"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.01), (torch.bfloat16, 0.06)])
def test_autocast_stays_close_to_fp32(bound, critic, dtype, tolerance):
    x, y = (3 * side for side in gaussian_pairs(32, 3))
    loss_fn, leaf = make(3, 3, bound, "minimize", critic=critic), x.clone().requires_grad_()
    with torch.autocast("cpu", dtype):
        loss = loss_fn(leaf.to(dtype), y)
    (loss * 1024).backward()
    mi, *expected = outcome(make(3, 3, bound, "minimize", critic=critic), x, y)
    assert_close(loss_fn.mi, mi, rtol=0, atol=tolerance)
    for gradient, reference in zip((leaf.grad, gradients(loss_fn)), expected, strict=True):
        assert (gradient / 1024 - reference).norm() < tolerance * reference.norm()


@given(st.floats(1e-4, 10), st.sampled_from([1, 65536]))
def test_adaptive_clipping_caps_the_norm_and_keeps_the_direction(strength, loss_scale):
    x, y = gaussian_pairs(16, 3)
    _, free, critic = outcome(make(3, 3), x, y)
    main, loss_fn = strength * x / x.norm(), make(3, 3)
    for_main, for_mi = loss_fn.adaptive_clip(x.requires_grad_())
    (loss_scale * ((for_main * main).sum() + loss_fn(for_mi, y))).backward()
    assert_close(x.grad / loss_scale, main + free * min(1, strength / free.norm()), rtol=1e-4, atol=1e-8)
    assert_close(gradients(loss_fn) / loss_scale, critic)


def test_adaptive_clipping_of_two_zero_gradients_is_zero():
    x = torch.ones(3, requires_grad=True)
    (0 * sum(MILoss.adaptive_clip(x))).sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("fused", [False, True])
def test_extra_steps_train_the_critic_and_touch_nothing_else(fused):
    (x, y), encoder = gaussian_pairs(32, 3), nn.Linear(3, 3)
    loss_fn, twin = make(3, 3, goal="minimize", ramp=9), make(3, 3)
    model = nn.ModuleList([encoder, loss_fn])
    for each in (loss_fn, twin):
        each(encoder(x), y).backward()
    before = weights(encoder), gradients(model)
    loss_fn.train_critic(encoder(x), y, torch.optim.AdamW(model.parameters(), lr=0.01, fused=fused), steps=5)
    assert_close((weights(encoder), gradients(model)), before, rtol=0, atol=0)
    assert loss_fn.calls == 1

    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.01, fused=fused)
    for _ in range(5):
        outcome(twin, encoder(x).detach(), y)
        optimizer.step()
    assert_close(weights(loss_fn), weights(twin))


def test_extra_steps_under_autocast_leave_no_stale_weights():
    loss_fn, (x, y) = make(3, 3, critic="joint"), gaussian_pairs(32, 3)
    with torch.autocast("cpu", torch.bfloat16):
        before = loss_fn(x, y)
        loss_fn.train_critic(x.bfloat16(), y, torch.optim.Adam(loss_fn.parameters(), lr=0.02), steps=20)
        after = loss_fn(x, y)
    assert after < before - 0.5
    assert_close(after, loss_fn(x, y), rtol=0, atol=0.1)


def test_a_non_finite_extra_step_is_skipped():
    loss_fn, (x, y) = make(3, 3), gaussian_pairs(8, 3)
    loss_fn.train_critic(x * math.nan, y, torch.optim.Adam(loss_fn.parameters()))
    assert weights(loss_fn).equal(weights(make(3, 3)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64])
def test_vectors_of_any_dtype_are_read_by_value(dtype):
    x = torch.randint(5, (8, 3))
    assert make(3, 3)(x.to(dtype), x) == make(3, 3)(x.float(), x.float())


X, LABELS = torch.zeros(4, 3), torch.tensor([0, 1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MILoss(5, 3)(X, X), r"x must have shape \(batch, 5\), not \(4, 3\)"),
        (lambda: MILoss(3, 4)(X, LABELS), r"y must have shape \(batch, 4\), not \(4,\).*'label'"),
        (lambda: MILoss(3, 3)(X[..., None], X), r"\(batch, 3\), not \(4, 3, 1\).*'map'"),
        (lambda: MILoss(3, 3, x_kind="map")(X, X), r"\(batch, 3, \*spatial\)"),
        (lambda: MILoss(3, 3, x_kind="map")((X[..., None], X), X), r"mask of shape \(4, 1\)"),
        (lambda: MILoss(3, 3)((X, X), X), "x_kind='map'"),
        (lambda: MILoss(3, 3)(X, X[:1]), r"\(4, 3\) and \(1, 3\)"),
        (lambda: MILoss(3, 3)(X[:0], X[:0]), "empty"),
        (lambda: MILoss(3, 3)(X.numpy(), X), "must be a tensor"),
        (lambda: MILoss(3, 3)(X, X, LABELS), r"boolean tensor of shape \(4,\)"),
        (lambda: MILoss(3, 3, y_kind="label")(X, X.long()), r"\(batch,\), not \(4, 3\)"),
        (lambda: MILoss(3, 3, y_kind="label")(X, LABELS), "from 0 to 2, but runs from 0 to 3"),
        (lambda: MILoss(3, 4, y_kind="label")(X, LABELS / 2), "integers"),
        (lambda: MILoss(3, 3, critic=nn.Bilinear(3, 3, 2))(X, X), "one score a pair"),
        (lambda: MILoss(3, 3).train_critic(X, X, torch.optim.SGD(nn.Linear(1, 1).parameters())), "does not hold"),
        (lambda: MILoss(3, 3, goal="minimise"), "'maximize' or 'minimize'"),
        (lambda: MILoss(3, 3, weight=-1), "goal sets the sign"),
        (lambda: MILoss(3, 3, negatives=0), "negatives"),
        (lambda: MILoss(3, 3, hidden=()), "hidden"),
        (lambda: MILoss(3, 3, critic="deep"), "'separable', 'joint'"),
        (lambda: MILoss(3, 3, x_kind="image"), "vector, label, map"),
        (lambda: MILoss(0, 3), "x_dim"),
        (lambda: MILoss(3, None), "critic of your own"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_using_it_loads_no_framework():
    script = (
        "import sys, torch, mine; mine.MILoss(1, 1)(torch.randn(4), torch.randn(4)).backward();"
        "print(*{'lightning', 'hydra', 'mlflow', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["torch"]
