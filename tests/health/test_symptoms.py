"""The checks that warn, each beside a twin that must not."""

import pytest
import torch
from torch import nn

from mine import GeM, GradientHealth, GradientHealthError
from mine.health.findings import GradientHealthWarning
from mine.nn.ema import EMALogMeanExp
from tests.health.helpers import Batches, Net, assert_healthy, batches, codes, fit, trainer


def weighted(weight):
    return Net(finish=lambda net, loss: loss * weight(net.index))


def deep(activation, depth):
    torch.manual_seed(0)
    layers = [layer for _ in range(depth) for layer in (nn.Linear(8, 8), activation())]
    stack = nn.Sequential(*layers)
    return Net(lambda net, h: net.stack(h), optimizer=lambda net: torch.optim.SGD(net.parameters(), 0.01), stack=stack)


def spiked(height):
    def middle(net, hidden):
        return hidden + 0.01 * net.average(hidden + height * (net.index == 3))

    return Net(middle, average=EMALogMeanExp())


def pooled(pull):
    """The penalty pulls GeM's exponent down to 1, or up."""

    def optimizer(net):
        return torch.optim.Adam(net.parameters(), lr=0.02)

    def middle(net, hidden):
        return hidden + net.pool(hidden.exp().unsqueeze(1))

    return Net(middle, lambda net, loss: loss + pull * net.pool.p, optimizer, pool=GeM(p=1.1))


def in_eval(cut):
    torch.manual_seed(0)
    return Net(lambda net, h: h + cut(net.backbone(h)), backbone=nn.Linear(8, 8).eval())


def at_rate(rate):
    """The body's learning rate follows `rate(step)`."""

    def optimizer(net):
        net.adam = torch.optim.Adam([{"params": part.parameters()} for part in (net.body, net.head)])
        return net.adam

    def finish(net, loss):
        net.adam.param_groups[0]["lr"] = rate(net.index)
        return loss

    return Net(finish=finish, optimizer=optimizer)


# name: code, what the message must say, the model with the symptom, and its twin
CASES = {
    "sudden growth": (
        "exploding_gradient",
        "was typical",
        lambda: weighted(lambda step: 1e5 if step > 20 else 1),
        lambda: weighted(lambda step: 1e5 if step == 20 else 1),
    ),
    "huge from the start": (
        "exploding_gradient",
        "is largest in `",
        lambda: weighted(lambda step: 1e9),
        lambda: weighted(lambda step: 1e4),
    ),
    "tiny loss": (
        "vanishing_gradient",
        "`body.weight`",
        lambda: weighted(lambda step: 1e-12),
        lambda: weighted(lambda step: 1e-4),
    ),
    "too tiny to square": (
        "vanishing_gradient",
        "`body.weight`",
        lambda: weighted(lambda step: 1e-30),
        lambda: weighted(lambda step: 1e-6),
    ),
    "deep sigmoids": ("vanishing_gradient", "`stack.0.weight`", lambda: deep(nn.Sigmoid, 14), lambda: deep(nn.Tanh, 8)),
    "lagging average": ("muted_gradient", "`average`", lambda: spiked(30), lambda: spiked(3)),
    "exponent at 1": ("gem_at_bound", "`pool`", lambda: pooled(10), lambda: pooled(-10)),
    "detached in eval mode": (
        "detached_backbone",
        "`backbone` is in the optimizer",
        lambda: in_eval(torch.detach),
        lambda: in_eval(torch.clone),
    ),
    "rate of 0": (
        "zero_learning_rate",
        'ignore=["body.*"]',
        lambda: at_rate(lambda step: 0.0),
        lambda: at_rate(lambda step: 1e-4 * ((step + 1) % 10)),
    ),
    "rate of 0 in a tensor": (
        "zero_learning_rate",
        "`body.weight`",
        lambda: at_rate(lambda step: torch.tensor(1e-3 * (step < 5))),
        lambda: at_rate(lambda step: torch.tensor(1e-3 * (step > 25))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_symptom_is_warned_of_once(name):
    code, words, faulty, _ = CASES[name]
    summary = fit(faulty(), batches(70))
    assert codes(summary) == [code]
    assert words in summary["warnings"][0]["message"]
    assert summary["warnings"][0]["step"] < 50


@pytest.mark.parametrize("name", CASES)
def test_the_twin_is_healthy(name):
    assert_healthy(fit(CASES[name][3]()))


@pytest.mark.parametrize("name", ["detached in eval mode", "rate of 0"])
def test_a_short_fit_is_warned_at_its_end_unless_told_not_to(name):
    code, _, faulty, _ = CASES[name]
    assert codes(fit(faulty(), batches(12))) == [code]
    for health in (GradientHealth({code: "off"}), GradientHealth(ignore=["b*"])):
        assert_healthy(fit(faulty(), batches(12), health), steps=12)


def test_a_warning_reaches_the_user():
    with pytest.warns(GradientHealthWarning, match=r"\[exploding_gradient\] Step 2: "):
        trainer(GradientHealth()).fit(weighted(lambda step: 1e9), Batches(batches(5)))


def test_a_symptom_can_be_made_to_raise():
    with pytest.raises(GradientHealthError) as caught:
        fit(spiked(30), health=GradientHealth({"muted_gradient": "raise"}))
    assert caught.value.code == "muted_gradient"
