"""check_function: an audit of one custom autograd Function, before any training."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from mine.errors import InputError
from mine.health import graph
from mine.health.comparisons import AUTOCAST, autocast_faults, wrong_gradients
from mine.health.locate import is_finite
from mine.health.probe import Probe, is_real, noise_like

OLD_STYLE = (
    "It is written or used in the old instance style, which torch no longer runs. Make forward and backward "
    "@staticmethods that take ctx, pass settings as arguments, and call the class's .apply(...)."
)


@dataclass(repr=False)
class FunctionReport:
    """What an audit found, in sentences. It is true if there are no `problems`. Print it to read it."""

    name: str
    passed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"  ok       {line}" for line in self.passed] + [f"  PROBLEM  {line}" for line in self.problems]
        return "\n".join([f"{self.name} {'passes' if self.ok else 'fails'}:", *lines])


def check_function(fn: Any, *inputs: Any, reference: Callable[..., Any] | None = None) -> FunctionReport:
    """Audit a custom autograd Function on example inputs, which it leaves unchanged.

    Args:
        fn: the Function's class, its `apply`, or a function or module that applies it.
        inputs: its arguments. Gradients are checked for the tensors that require them or, if none
            does, for all floating-point tensors. The report counts inputs and outputs from 0.
        reference: for a Function whose gradient differs by design, plain torch code with the same
            arguments, whose gradient is the right one. Its values are not compared.
    """
    owner = getattr(fn, "__self__", fn)
    kind = owner if isinstance(owner, type) else type(owner)
    call = kind.apply if issubclass(kind, Function) and owner is fn else fn
    if not callable(call):
        raise InputError(f"check_function needs a torch.autograd.Function, or a callable that applies one, not {fn!r}.")
    real = [index for index, x in enumerate(inputs) if is_real(x) and x.numel()]
    if not real:
        raise InputError("check_function needs a floating-point tensor to differentiate by, such as torch.randn(4, 3).")
    probe = Probe(call, inputs, [index for index in real if inputs[index].requires_grad] or real)

    report = FunctionReport(kind.__name__ if issubclass(kind, Function) else getattr(fn, "__name__", kind.__name__))
    if isinstance(owner, Function):
        report.problems.append(OLD_STYLE)
    with torch.inference_mode(False), torch.enable_grad():
        if weights := _check_one_pass(report, probe):
            _check_numbers(report, probe, weights, reference)
    return report


def _record(report: FunctionReport, problems: Iterable[str], otherwise: str) -> None:
    found = list(problems)
    report.problems += found
    report.passed += [] if found else [otherwise]


def _check_one_pass(report: FunctionReport, probe: Probe) -> dict[int, Tensor]:
    """Check one forward and backward. If they work, return an incoming gradient for each differentiable output."""
    leaves, arguments = probe.copies()
    before = {i: (x.detach().clone(), x._version, x.grad_fn) for i, x in enumerate(arguments) if isinstance(x, Tensor)}
    applied: list[Any] = []
    graph.listen(listener := lambda function, node: applied.append(node))
    try:
        outputs = probe.outputs(arguments)
    except Exception as error:
        report.problems.append(OLD_STYLE if "Legacy autograd" in str(error) else f"Its forward raises {error!r}.")
        if OLD_STYLE not in report.problems and _is_old_style(getattr(probe.call, "__self__", None)):
            report.problems.append(OLD_STYLE)
        return {}
    finally:
        graph.unlisten(listener)
    reached = set(graph.walk(y.grad_fn for y in outputs))
    nodes = set(filter(graph.function_of, [*applied, *reached]))
    if nodes and OLD_STYLE not in report.problems:
        old = any(_is_old_style(graph.function_of(node)) for node in nodes)
        _record(report, [OLD_STYLE] if old else [], "Its forward and backward are static methods.")
    _record(report, _in_place_faults(arguments, before, outputs), "It changes and marks no input in place wrongly.")

    weights = {j: noise_like(y.shape, y.device, seed=j) for j, y in enumerate(outputs) if y.requires_grad}
    if not nodes or not reached.issuperset(nodes):
        report.problems.append(
            "Its backward never runs: no custom Function joins the graph, or its output is detached. Call .apply(...) "
            "and not .forward(...), and neither detach the output nor mark it non-differentiable."
        )
        return {}
    return weights if _backward_works(report, outputs, leaves, weights) else {}


def _is_old_style(function: Any) -> bool:
    return any(inspect.isfunction(inspect.getattr_static(function, name, None)) for name in ("forward", "backward"))


def _in_place_faults(arguments: list[Any], before: dict[int, Any], outputs: list[Tensor]) -> Iterator[str]:
    for index, (value, version, node) in before.items():
        x = arguments[index]
        writes = x._version - version  # mark_dirty counts as one
        changed = x.shape != value.shape or not x.detach().isclose(value, rtol=0, atol=0, equal_nan=True).all()
        marked = x.grad_fn is not node or (writes > 0 and any(x is output for output in outputs))
        if (changed or writes) and not marked:
            yield f"It changes input {index} in place without ctx.mark_dirty. Work on a copy, or mark and return it."
        elif marked and not changed and writes == 1:
            yield (
                f"It marks input {index} dirty without changing it, which breaks it for leaves and for activations "
                "that autograd has saved. Drop ctx.mark_dirty, and return x.view_as(x)."
            )


def _backward_works(
    report: FunctionReport, outputs: list[Tensor], leaves: list[Tensor], weights: dict[int, Tensor]
) -> bool:
    incoming = {j: weight.to(outputs[j], copy=True) for j, weight in weights.items()}
    try:
        torch.autograd.grad([outputs[j] for j in weights], leaves, list(incoming.values()), allow_unused=True)
    except Exception as error:
        report.problems.append(f"Its backward raises {error!r}.")
        return False
    report.passed.append("Its backward runs.")
    report.problems += [
        f"Its backward changes the incoming gradient of output {j} in place, which other branches share. Clone it."
        for j, gradient in incoming.items()
        if not torch.equal(gradient, weights[j].to(gradient))
    ]
    bad = [j for j in weights if not is_finite(outputs[j])]
    report.problems += [f"Output {j} is NaN or infinite for these inputs, so no gradient was compared." for j in bad]
    return not bad


def _check_numbers(
    report: FunctionReport, probe: Probe, weights: dict[int, Tensor], reference: Callable[..., Any] | None
) -> None:
    exact = probe.cast(torch.float64) if _runs(probe.cast(torch.float64), weights) else probe
    truth = None if reference is None else Probe(reference, exact.inputs, exact.wrt)
    if truth is not None and not _runs(truth, weights):
        raise InputError(
            "The reference must take the Function's arguments, also in float64, and return tensors of the same "
            "shapes in the same order."
        )
    against = "numerical gradients" if truth is None else "the reference"
    which = ", ".join(map(str, weights))
    _record(report, wrong_gradients(exact, weights, truth), f"The gradients of output {which} match {against}.")
    if not _runs(probe.cast(torch.float32), weights):
        report.problems.append("It raises on fp32 inputs, so it cannot run under autocast. Follow the inputs' dtype.")
        return
    for name in AUTOCAST:
        _record(report, autocast_faults(probe, weights, name), f"It stays finite and close under {name} autocast.")


def _runs(probe: Probe, weights: dict[int, Tensor]) -> bool:
    try:
        probe.gradients(weights)
    except Exception:
        return False
    return True
