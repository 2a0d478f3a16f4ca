"""Every custom autograd Function in the project passes `check_function`."""

import ast
from pathlib import Path

import pytest
import torch

import mine
from mine.nn.clipping import AdaptiveClipFunction
from mine.nn.ema import LogMeanExpFunction
from mine.nn.gaussian import GaussianFactorsFunction
from mine.nn.pooling import PowerMeanFunction
from mine.nn.reversal import ReverseGradientFunction


def log_mean_exp_arguments(alpha, keep=None):
    return torch.randn(2, 4, 4, requires_grad=True) * 3, keep, torch.tensor([0.7, -1]), torch.full((2,), alpha), False


def over_the_average(scores, keep, log_average, alpha, _):
    mean = scores[:, keep].exp().mean(1)
    return mean / ((1 - alpha) * log_average.exp() + alpha * mean).detach()


class Clipped:
    """A reference must be told the incoming gradients that the cap depends on, so this applies fixed ones."""

    def __init__(self, strength):
        self.main, self.mi = torch.randn(5, 3), strength * torch.randn(5, 3)

    def __call__(self, features):
        for_main, for_mi = AdaptiveClipFunction.apply(features)
        return (for_main * self.main + for_mi * self.mi).sum()

    def reference(self, features):
        return (features * (self.main + self.mi * min(1, self.main.norm() / self.mi.norm()))).sum()


def audits(name):
    if name == "LogMeanExpFunction":
        yield mine.check_function(LogMeanExpFunction, *log_mean_exp_arguments(1.0))
        arguments = log_mean_exp_arguments(0.01, ~torch.eye(4, dtype=torch.bool))
        yield mine.check_function(LogMeanExpFunction, *arguments, reference=over_the_average)
    if name == "GaussianFactorsFunction":  # some coordinates lie beyond the cap, and the sides differ in rows
        z, own, rho = 2.5 * torch.randn(2, 7, 3), torch.randn(2, 7, 1), 0.9 * torch.rand(2, 3)
        yield mine.check_function(GaussianFactorsFunction, z, own, rho, 4)
    if name == "PowerMeanFunction":  # one exponent for all channels, then one each, so large that terms meet the floor
        for p in (torch.tensor(3.0), torch.tensor([1.0, 4.0, 30.0])):
            x = torch.randn(2, 6, 2, 3).exp()
            yield mine.check_function(PowerMeanFunction, x, p)
            yield mine.check_function(PowerMeanFunction, x, p, reference=lambda x, p: x.pow(p).mean(1).pow(1 / p))
    if name == "ReverseGradientFunction":
        yield mine.check_function(ReverseGradientFunction, torch.randn(5, 3), 0.3, reference=lambda x, s: -s * x)
    if name == "AdaptiveClipFunction":
        for clipped in (Clipped(0.1), Clipped(10)):
            yield mine.check_function(clipped, torch.randn(5, 3), reference=clipped.reference)


def functions_in_the_source():
    nodes = [
        node for path in Path(mine.__file__).parent.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    return sorted(node.name for node in classes if any(ast.unparse(base).endswith("Function") for base in node.bases))


@pytest.mark.parametrize("name", functions_in_the_source())
def test_it_passes(name):
    reports = list(audits(name))
    assert reports, f"Add an audit of {name}."
    assert all(reports), reports


def test_the_moving_average_does_differ_from_the_numerical_gradient():
    assert not mine.check_function(LogMeanExpFunction, *log_mean_exp_arguments(0.01))
