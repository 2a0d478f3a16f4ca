"""Faults in how a model is wired, each beside a twin without the fault."""

import re

import pytest
import torch
from torch import nn

from mine import GradientHealth, GradientHealthError, InputError
from tests.health.helpers import PRECISIONS, Double, Net, TwoOptimizers, assert_healthy, batches, codes, fit

double = Double.apply


class Forgetful(Double):
    @staticmethod
    def backward(ctx, gradient):
        return None


class Shift(torch.autograd.Function):
    """x + bias, whose backward gives the bias what `for_bias` makes of its gradient."""

    @staticmethod
    def forward(ctx, x, bias, for_bias):
        ctx.for_bias = for_bias
        return x + bias

    @staticmethod
    def backward(ctx, gradient):
        return gradient, ctx.for_bias(gradient.sum(0)), None


class Modern(torch.autograd.Function):
    """Sets its context up apart from its forward. Its output is what `result` makes of x."""

    @staticmethod
    def forward(x, result=torch.clone, constant=False):
        return result(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        if inputs[2]:
            ctx.mark_non_differentiable(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None, None


modern = Modern.apply


class Declares(nn.Module):
    expected_functions = (Double,)

    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return self.call(x)


def through_part(net, hidden):
    return net.part(hidden)


def unused(net, hidden):
    Double.apply(hidden)
    return hidden


def shifted(for_bias):
    return Net(lambda net, h: Shift.apply(h, net.bias, for_bias), bias=nn.Parameter(torch.zeros(8)))


def scaled(gain):
    return Net(lambda net, h: h * net.gain, gain=gain)


def head_only(net):
    return torch.optim.Adam(net.head.parameters())


# name: code, what the message must say, the model with the fault, and its twin
CASES = {
    "detached": (
        "backward_not_called",
        r"`Double` in `Net` \(.*test_wiring.py:\d+\).*detach",
        lambda: Net(lambda net, h: h + Double.apply(h).detach()),
        lambda: Net(lambda net, h: h + Double.apply(h)),
    ),
    "detached alias": (
        "backward_not_called",
        "`Double` in `part`",
        lambda: Net(lambda net, h: net.part(h).detach(), part=Declares(double)),
        lambda: Net(through_part, part=Declares(double)),
    ),
    "detached, with setup_context": (
        "backward_not_called",
        "`Modern`",
        lambda: Net(lambda net, h: h + modern(h).detach()),
        lambda: Net(lambda net, h: modern(h) + modern(h, torch.argmax) + modern(h, torch.sign, True)),
    ),
    "one of two uses detached": (
        "backward_not_called",
        "`Double`",
        lambda: Net(lambda net, h: double(h), lambda net, loss: loss + double(loss).item()),
        lambda: Net(lambda net, h: double(h), lambda net, loss: loss + double(loss)),
    ),
    "never reaches the loss": (
        "backward_not_called",
        "never reaches the loss",
        lambda: Net(unused),
        lambda: Net(torch.no_grad()(unused)),
    ),
    "forward for apply": (
        "backward_not_called",
        r"`part` lists `Double`.*Double.apply",
        lambda: Net(through_part, part=Declares(lambda x: Double.forward(None, x))),
        lambda: Net(through_part, part=Declares(lambda x: Double.apply(x))),
    ),
    "backward returns None": (
        "no_gradient",
        "backward of `Forgetful`.* returns None",
        lambda: Net(lambda net, h: Forgetful.apply(h)),
        lambda: Net(lambda net, h: Double.apply(h)),
    ),
    "backward returns None beside a shortcut": (
        "no_gradient",
        "backward of `Forgetful`",
        lambda: Net(lambda net, h: h + Forgetful.apply(h)),
        lambda: Net(lambda net, h: h + h.detach()),
    ),
    "None for one input": (
        "no_gradient",
        "`bias` has been missing.*backward of `Shift`",
        lambda: shifted(lambda gradient: None),
        lambda: shifted(lambda gradient: gradient),
    ),
    "zeros for one input": (
        "no_gradient",
        "`bias` has been zero.*backward of `Shift`",
        lambda: shifted(torch.zeros_like),
        lambda: shifted(torch.clone),
    ),
    "unused layer": (
        "no_gradient",
        "`part.weight` and `part.bias` has been missing",
        lambda: Net(part=nn.Linear(8, 8)),
        lambda: Net(through_part, part=nn.Linear(8, 8)),
    ),
    "always zero": (
        "no_gradient",
        "`body.weight` and `body.bias` has been zero",
        lambda: Net(lambda net, h: h.round()),
        lambda: Net(lambda net, h: h + (h.round() - h).detach()),
    ),
    "plain tensor": (
        "unregistered_parameter",
        "`gain`.*nn.Parameter",
        lambda: scaled(torch.ones(8, requires_grad=True)),
        lambda: scaled(nn.Parameter(torch.ones(8))),
    ),
    "cast after nn.Parameter": (
        "unregistered_parameter",
        "`gain`",
        lambda: scaled(nn.Parameter(torch.ones(8, dtype=torch.float64)).float()),
        lambda: scaled(nn.Parameter(torch.ones(8, dtype=torch.float64).float())),
    ),
    "layers in a list": (
        "unregistered_parameter",
        r"`parts\[0\].weight`",
        lambda: Net(lambda net, h: net.parts[0](h), parts=[nn.Linear(8, 8)]),
        lambda: Net(lambda net, h: net.parts[0](h), parts=nn.ModuleList([nn.Linear(8, 8)])),
    ),
    "layer made in forward": (
        "unregistered_parameter",
        r"shape \(8, 8\)",
        lambda: Net(lambda net, h: nn.Linear(8, 8)(h)),
        lambda: Net(lambda net, h: h @ torch.eye(8, requires_grad=True)),
    ),
    "left out of the optimizer": (
        "not_in_optimizer",
        "`body.weight` and `body.bias`.*configure_optimizers",
        lambda: Net(optimizer=head_only),
        lambda: Net(optimizer=head_only, body=nn.Linear(4, 8).requires_grad_(False)),
    ),
}
ONE_OF_EACH_CODE = ["detached", "backward returns None", "plain tensor", "left out of the optimizer"]


def stopped_by(model, **options):
    with pytest.raises(GradientHealthError) as caught:
        fit(model, **options)
    return caught.value


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_caught_and_named(name):
    code, pattern, faulty, _ = CASES[name]
    error = stopped_by(faulty(), data=batches(200))
    assert error.code == code
    assert re.search(pattern, error.message), error.message
    assert int(re.match(r"Step (\d+): ", error.message)[1]) < 50


@pytest.mark.parametrize("name", CASES)
def test_the_twin_is_healthy(name):
    assert_healthy(fit(CASES[name][3]()))


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("name", [*ONE_OF_EACH_CODE, "always zero"])
def test_mixed_precision_hides_no_fault(name, precision):
    assert stopped_by(CASES[name][2](), precision=precision).code == CASES[name][0]


@pytest.mark.parametrize("name", [*ONE_OF_EACH_CODE, "unused layer"])
def test_a_short_fit_is_judged_at_its_end(name):
    assert stopped_by(CASES[name][2](), data=batches(12)).code == CASES[name][0]


@pytest.mark.parametrize("name", ["detached", "unused layer", "plain tensor", "left out of the optimizer"])
def test_a_check_can_warn_once_or_stay_off(name):
    code, _, faulty, _ = CASES[name]
    assert codes(fit(faulty(), batches(100), GradientHealth({code: "warn"}))) == [code]
    assert_healthy(fit(faulty(), health=GradientHealth({code: "off"})))


def test_a_function_that_is_detached_late_is_caught():
    model = Net(lambda net, h: h + (lambda out: out.detach() if net.index >= 60 else out)(Double.apply(h)))
    assert stopped_by(model, data=batches(110)).code == "backward_not_called"


def test_a_gradient_that_stops_late_is_a_warning():
    summary = fit(Net(lambda net, h: h.detach() if net.index >= 20 else h), batches(70))
    assert codes(summary) == ["no_gradient"]
    assert "`body.weight` and `body.bias` has been missing for the last 40 steps" in summary["warnings"][0]["message"]


def test_manual_optimization_hides_no_fault():
    model = TwoOptimizers(finish=lambda net, loss: loss * net.gain, gain=torch.ones((), requires_grad=True))
    assert stopped_by(model).code == "unregistered_parameter"


def test_torch_is_left_as_it_was_after_an_error_in_an_audited_batch():
    with pytest.raises(ZeroDivisionError):
        fit(Net(lambda net, h: 1 / 0))
    assert "__init__" not in vars(torch.autograd.function.FunctionCtx)
    with pytest.raises(ZeroDivisionError):
        fit(Net(lambda net, h: Forgetful.apply(h) + modern(h, lambda x: 1 / 0)))
    assert "forward" not in vars(Forgetful)
    assert isinstance(vars(Modern)["setup_context"], staticmethod)


@pytest.mark.parametrize(
    ("checks", "words"),
    [({"nan": "raise"}, "non_finite"), ({"non_finite": False}, "'raise', 'warn' or 'off'"), ("warn", "map codes")],
)
def test_bad_settings_are_refused(checks, words):
    with pytest.raises(InputError, match=words):
        GradientHealth(checks)
