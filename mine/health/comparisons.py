"""A Function's gradients against the right ones, and against its own in lower precision. Each yields problems."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd import gradcheck

from mine.health.locate import is_finite
from mine.health.probe import Probe, directions_for, relative_error

TOLERANCE = 1e-4
LOOSEST = 0.05  # however much the Function rounds
# The relative steps of gradcheck, each with the rounding that it allows for. A Function may work in fp32 inside.
STEPS = {1e-6: 0.0, 1e-4: 0.0, 3e-3: torch.finfo(torch.float32).eps}
AUTOCAST = {"fp16": (torch.float16, 0.02), "bf16": (torch.bfloat16, 0.1)}  # about 25 roundings in each


def wrong_gradients(probe: Probe, weights: dict[int, Tensor], reference: Probe | None) -> Iterator[str]:
    """Output by output, so that a backward that forgets one incoming gradient is told which."""
    alone = {j: probe.gradients({j: weight})[1] for j, weight in weights.items()}
    together = probe.gradients(weights)[1]
    truth = "numerical gradients" if reference is None else "the reference"
    for position, index in enumerate(probe.wrt):
        found = {j: _flat(gradients[position], probe.inputs[index]) for j, gradients in alone.items()}
        total = _flat(together[position], probe.inputs[index])
        problems = []
        for j, weight in weights.items():
            if reference is None:
                factor = _against_differences(probe, index, j, weight, found[j])
            else:
                expected = _flat(reference.gradients({j: weight})[1][position], probe.inputs[index])
                agrees = relative_error(found[j], expected, 1e-3 * total.norm().item()) <= TOLERANCE
                factor = None if agrees else (found[j] @ found[j] / (found[j] @ expected)).item()
            if factor is not None:
                ignored = len(alone) > 1 and all(g is None or not g.any() for g in alone[j])
                lead = f"The backward ignores the incoming gradient of output {j}. " if ignored else ""
                how = _mismatch(alone[j][position], factor, truth)
                problems.append(f"{lead}The gradient of output {j} by input {index} {how}")
        if not problems and relative_error(total, torch.stack(list(found.values())).sum(0)) > TOLERANCE:
            problems.append(f"The gradient by input {index} is right for each output alone, but not for all. Add them.")
        yield from problems


def _against_differences(probe: Probe, index: int, j: int, weight: Tensor, gradient: Tensor) -> float | None:
    """None if gradcheck accepts `gradient` for weight · output[j]. Otherwise its slope over the true one."""
    directions = directions_for(probe.inputs[index])
    slopes = directions.reshape(len(directions), -1) @ gradient
    origin = torch.zeros_like(slopes, requires_grad=True)

    def terms(place: Tensor) -> Tensor:
        return probe.moved(index, torch.tensordot(place.detach(), directions, 1))[j] * weight

    def value(place: Tensor) -> Tensor:
        return terms(place).sum().to(slopes.device) + (place - place.detach()) @ slopes

    size, steepest = terms(origin).norm().item(), slopes.abs().max().item()
    for step, rounding in STEPS.items():
        allowed = TOLERANCE * steepest + min(rounding * size / step, LOOSEST * steepest) + 1e-12 * size
        if gradcheck(value, origin, eps=step, atol=allowed, rtol=0, raise_exception=False):
            return None
    offset = 1e-3 * slopes / slopes.norm()
    return (2 * offset @ slopes / (value(offset) - value(-offset))).item() if steepest else 0.0


def _flat(gradient: Tensor | None, x: Tensor) -> Tensor:
    return (torch.zeros_like(x) if gradient is None else gradient.to_dense()).double().flatten()


def _mismatch(gradient: Tensor | None, factor: float, truth: str) -> str:
    by_design = " If that is by design, pass reference=." if truth != "the reference" else ""
    if gradient is None or not gradient.any():
        return f"is {'None' if gradient is None else 'zero'}, unlike {truth}. Return it from backward.{by_design}"
    if not is_finite(gradient):
        return "is NaN or infinite."
    if math.isnan(factor):
        return f"cannot be compared with {truth}, which gave NaN. Move the inputs away from the edge of the domain."
    return f"differs from {truth}: in its direction, it is {factor:.4g} times that of {truth}.{by_design}"


def autocast_faults(probe: Probe, weights: dict[int, Tensor], name: str) -> Iterator[str]:
    """With fp32 inputs, then with the first input narrow, as it is when it comes from an autocast layer."""
    dtype, tolerance = AUTOCAST[name]
    full = probe.cast(torch.float32)
    narrow = full.cast(dtype, only=probe.wrt[0])
    for trial, setting in ((full, f"Under {name} autocast"), (narrow, f"Under autocast, given an input in {name}")):
        if not is_finite(trial.inputs[probe.wrt[0]]):
            continue  # the caller's input is out of range, which is no fault of the Function
        expected = _labelled(trial.cast(torch.float32), weights, None)
        try:
            found = _labelled(trial, weights, dtype)
        except Exception as error:
            yield f"{setting}, it raises {error!r}. Cast the inputs and the incoming gradients to one dtype."
            return
        for label, value in expected.items():
            if is_finite(value) and (off := relative_error(found[label], value, floor=1e-4)) > tolerance:
                what = f"is {off:.0%} away from its fp32 value" if is_finite(found[label]) else "is NaN or infinite"
                yield f"{setting}, {label} {what}. Cast to fp32, and compute inside torch.autocast(enabled=False)."
                return


def _labelled(probe: Probe, weights: dict[int, Tensor], autocast: torch.dtype | None) -> dict[str, Tensor]:
    outputs, gradients = probe.gradients(weights, autocast)
    return {f"output {j}": output for j, output in zip(weights, outputs, strict=True)} | {
        f"the gradient by input {index}": _flat(gradient, probe.inputs[index])
        for index, gradient in zip(probe.wrt, gradients, strict=True)
    }
