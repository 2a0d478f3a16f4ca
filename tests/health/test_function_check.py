"""check_function, on Functions with one planted fault each, on their twins, and on every Function of the project."""

import importlib
import pkgutil
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import Function

import mine.nn
from mine import EMALogMeanExp, InputError, check_function, reverse_gradient
from mine.health import graph
from mine.nn.clipping import AdaptiveClipFunction
from mine.nn.ema import LogMeanExpFunction
from mine.nn.gaussian import GaussianFactorsFunction
from mine.nn.pooling import PowerMeanFunction


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def function(forward, backward):
    return type("Planted", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})


def elementwise(value, slope):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return value(x)

    return function(forward, lambda ctx, gradient: gradient * slope(*ctx.saved_tensors))


def tanh_then_product(combine, careful=True):
    """Returns tanh(x) and tanh(x) @ w. `combine` makes the gradient of tanh(x) from its two parts."""

    def forward(ctx, x, w):
        hidden = x.tanh()
        ctx.save_for_backward(hidden, w)
        return hidden, hidden @ w

    def backward(ctx, for_hidden, for_product):
        hidden, w = ctx.saved_tensors
        if careful:
            hidden, for_product = hidden.to(w.dtype), for_product.to(w.dtype)
        return combine(for_hidden, for_product @ w.T) * (1 - hidden**2), hidden.T @ for_product

    return function(forward, backward)


def doubling(change, mark):
    def forward(ctx, x):
        result = change(x)
        if mark:
            ctx.mark_dirty(x)
        return result

    return function(forward, lambda ctx, gradient: 2 * gradient)


class OldStyle(Function):
    def forward(self, x):
        return 2 * x

    def backward(self, gradient):
        return 2 * gradient


class OldStyleWithSettings(OldStyle):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x):
        return self.factor * x


X, W = randn(4, 3), randn(3, 2, seed=1)
SINE = elementwise(torch.sin, torch.cos)

SOUND = {
    "class": (SINE, X),
    "apply": (SINE.apply, X),
    "wrapper with a setting": (lambda x, factor: factor * SINE.apply(x), X, 3),
    "large input": (elementwise(torch.relu, lambda x: x > 0), randn(100, 100)),
    "tiny input": (elementwise(lambda x: x.float().log(), lambda x: 1 / x.float()), 1e-3 * X.abs()),
    "scalar": (SINE, torch.tensor(0.3)),
    "float64": (SINE, X.double()),
    "fp32 inside": (elementwise(lambda x: x.float().sin().to(x.dtype), torch.cos), X),
    "a sum in fp32": (
        function(
            lambda ctx, x: ctx.save_for_backward(x) or x.float().logsumexp(0),
            lambda ctx, gradient: gradient * ctx.saved_tensors[0].float().softmax(0),
        ),
        randn(60),
    ),
    "flat": (elementwise(torch.sign, torch.zeros_like), X),
    "random": (lambda x: SINE.apply(x) * torch.rand(4, 3), X),
    "two outputs": (tanh_then_product(torch.add), X, W),
    "in place and marked": (doubling(lambda x: x.mul_(2), mark=True), X),
    "exp in fp32": (elementwise(lambda x: (x.float().exp() + 1).log(), lambda x: x.float().sigmoid()), X + 12),
}

FAULTY = {
    "forward for apply": ("backward never runs", lambda x: OldStyle.forward(None, x), X),
    "detached": ("backward never runs", lambda x: x + SINE.apply(x).detach(), X),
    "no backward": ("backward raises NotImplementedError", function(lambda ctx, x: 2 * x, Function.backward), X),
    "too few gradients": ("incorrect number", function(lambda ctx, x, n: n * x, lambda ctx, g: g), X, 1),
    "None": ("output 0 by input 0 is None", function(lambda ctx, x: 2 * x, lambda ctx, g: None), X),
    "wrong formula": ("differs from numerical gradients", elementwise(torch.sin, torch.sin), X),
    "wrong in a large input": (
        "differs from numerical",
        elementwise(torch.sin, lambda x: x.cos() * (x < x.max())),
        randn(100, 100),
    ),
    "slightly wrong in fp32": (
        "is 1.01 times",
        elementwise(lambda x: x.float().sin(), lambda x: 1.01 * x.cos()),
        X,
    ),
    "no chain rule": ("differs from", function(lambda ctx, x: x + 1, lambda ctx, g: torch.ones_like(g)), X),
    "first output ignored": ("ignores the incoming gradient of output 0", tanh_then_product(lambda a, b: b), X, W),
    "second output ignored": ("output 1 by input 0 is zero", tanh_then_product(lambda a, b: a), X, W),
    "one output at a time": ("not for all", tanh_then_product(lambda a, b: a if a.any() else b), X, W),
    "mixed dtypes": ("Under fp16 autocast, it raises", tanh_then_product(torch.add, careful=False), X, W),
    "overflow": (
        "given an input in fp16, output 0 is NaN or infinite",
        elementwise(lambda x: (x.exp() + 1).log(), torch.sigmoid),
        X + 12,
    ),
    "rounding": ("in bf16, output 0 is .*% away", elementwise(lambda x: (x + 200) - 200, torch.ones_like), X),
    "NaN": ("Output 0 is NaN", elementwise(torch.log, torch.reciprocal), X),
    "old style": ("old instance style", OldStyle, X),
    "old style with settings": ("old instance style", OldStyleWithSettings, X),
    "old style instance": ("old instance style", OldStyleWithSettings(2), X),
    "old style call": ("old instance style", lambda x: OldStyleWithSettings(2)(x), X),
    "in place": ("changes input 0 in place without", doubling(lambda x: x.mul_(2).clone(), mark=False), X),
    "in place by .data": ("changes input 0 in place", doubling(lambda x: x.data.mul_(2), mark=False), X),
    "marked but unchanged": ("marks input 0 dirty without", doubling(lambda x: x, mark=True), X),
    "marked but not returned": ("dirty", doubling(lambda x: 2 * x, mark=True), X),
    "incoming gradient changed": (
        "changes the incoming gradient",
        function(lambda ctx, x: 2 * x, lambda ctx, g: g.mul_(2)),
        X,
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_function_passes_every_check(name):
    report = check_function(*SOUND[name])
    assert report.ok, report
    assert len(report.passed) == 6


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named(name):
    pattern, *arguments = FAULTY[name]
    report = check_function(*arguments)
    assert not report
    assert re.search(f"PROBLEM .*{pattern}", str(report)), report


def test_only_the_ignored_output_is_blamed():
    (problem,) = check_function(tanh_then_product(lambda a, b: b), X, W).problems
    assert "output 1" not in problem


@settings(max_examples=15)
@given(st.floats(0.002, 3), st.sampled_from([-1, 1]), st.integers(1, 100), st.integers(0, 99))
def test_a_wrong_factor_is_measured(size, sign, elements, seed):
    factor, x = 1 + sign * size, randn(elements, seed=seed)
    assert check_function(SINE, x).ok
    problem = check_function(elementwise(torch.sin, lambda x: factor * x.cos()), x).problems[0]
    found = re.search(r"is (\S+) times", problem)
    assert (float(found[1]) if found else 0) == pytest.approx(factor, rel=1e-3)


def test_a_reference_stands_in_for_numerical_gradients():
    assert "is -1 times that of numerical gradients" in check_function(reverse_gradient, X).problems[0]
    assert check_function(reverse_gradient, X, reference=lambda x: -x).ok
    assert (
        "is 0.5 times that of the reference"
        in check_function(reverse_gradient, X, reference=lambda x: -2 * x).problems[0]
    )


def test_the_caller_is_left_as_it_was():
    x, average, state = X.clone().requires_grad_(), EMALogMeanExp(), torch.get_rng_state()
    with torch.inference_mode():
        assert check_function(doubling(lambda x: x.mul_(2), mark=True), x).ok
        assert check_function(average, x).ok
        assert check_function(*SOUND["random"]).ok
    assert torch.equal(x, X) and x.grad is None and not average.started
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((3, X), {}, "needs a torch.autograd.Function"),
        ((SINE,), {}, "floating-point tensor"),
        ((SINE, torch.arange(3)), {}, "floating-point tensor"),
        ((SINE, X), {"reference": torch.sum}, "same shapes"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, words):
    with pytest.raises(InputError, match=words):
        check_function(*arguments, **options)


def test_every_function_of_the_project_passes():
    def corrected(scores, keep, log_average, alpha, across_ranks):
        mean = scores.exp()[:, keep].mean(-1)
        return mean / ((1 - alpha) * log_average.exp() + alpha * mean).detach()

    def clipped(x, weight):
        for_main, for_mi = AdaptiveClipFunction.apply(x)
        return for_main.sin().sum() + weight * for_mi.square().sum() / 2

    def capped(x, weight):
        return x.sin().sum() + (x.cos().norm() / x.norm()).detach().clamp(max=weight) * x.square().sum() / 2

    scores, keep = (3 * randn(2, 5, 5)).requires_grad_(), ~torch.eye(5, dtype=torch.bool)
    average, alpha = torch.tensor([2.0, -1.0]), torch.full((2,), 0.01)
    checked = set()
    graph.listen(listener := lambda function, node: checked.add(function))
    try:
        reports = [
            check_function(LogMeanExpFunction, scores, keep, average, alpha, False, reference=corrected),
            check_function(LogMeanExpFunction, scores, keep, average, torch.ones(2), False),
            check_function(reverse_gradient, X, 0.5, reference=lambda x, scale: -scale * x),
            check_function(clipped, X, 10.0, reference=capped),
            check_function(clipped, X, 0.01),
            check_function(GaussianFactorsFunction, 2.5 * randn(2, 7, 3), randn(2, 7, 1), randn(2, 3).sigmoid(), 4),
            check_function(PowerMeanFunction, randn(2, 6, 3).exp(), torch.tensor([1.0, 3.0, 8.0])),
        ]
    finally:
        graph.unlisten(listener)
    assert all(reports), reports

    for module in pkgutil.walk_packages(mine.nn.__path__, "mine.nn."):
        importlib.import_module(module.name)
    assert checked == {each for each in Function.__subclasses__() if each.__module__.startswith("mine.")}
