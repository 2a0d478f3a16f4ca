"""A Function's gradients against the right ones, and against its own in lower precision. Each yields problems."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mine.health.locate import is_finite
from mine.health.probe import Probe, directions_for, relative_error

TOLERANCE = 1e-4
LOOSEST = 0.05  # however noisy the differences are
AUTOCAST = {"fp16": (torch.float16, 0.02), "bf16": (torch.bfloat16, 0.1)}  # about 25 roundings in each


def wrong_gradients(probe: Probe, weights: dict[int, Tensor], reference: Probe | None) -> Iterator[str]:
    """Output by output, so that a backward that forgets one incoming gradient is told which."""
    alone = {j: probe.gradients({j: weight})[1] for j, weight in weights.items()}
    together = probe.gradients(weights)[1]
    truth = "numerical gradients" if reference is None else "the reference"
    for position, index in enumerate(probe.wrt):
        x = probe.inputs[index]
        if reference is None:
            directions = directions_for(x)
            expected, noise = probe.slopes(index, directions, weights)
            expected_together = expected.sum(1)
        else:
            columns = [reference.gradients({j: weight})[1][position] for j, weight in weights.items()]
            directions, noise = None, 0.0
            expected = torch.stack([_along(column, x, None) for column in columns], dim=1)
            expected_together = _along(reference.gradients(weights)[1][position], x, None)
        tolerance, floor = min(max(TOLERANCE, 10 * noise), LOOSEST), 1e-3 * expected.norm().item()
        problems = []
        for column, (j, gradients) in enumerate(alone.items()):
            found = _along(gradients[position], x, directions)
            if relative_error(found, expected[:, column], floor) > tolerance:
                ignored = len(alone) > 1 and all(g is None or not g.any() for g in gradients)
                how = _mismatch(gradients[position], found, expected[:, column], truth)
                lead = f"The backward ignores the incoming gradient of output {j}. " if ignored else ""
                problems.append(f"{lead}The gradient of output {j} by input {index} {how}")
        whole = relative_error(_along(together[position], x, directions), expected_together, floor)
        if not problems and whole > tolerance:
            problems.append(f"The gradient by input {index} is right for each output alone, but not for all. Add them.")
        yield from problems


def _along(gradient: Tensor | None, x: Tensor, directions: Tensor | None) -> Tensor:
    flat = (torch.zeros_like(x) if gradient is None else gradient.to_dense()).double().flatten()
    return flat if directions is None else directions.reshape(len(directions), -1) @ flat


def _mismatch(gradient: Tensor | None, found: Tensor, expected: Tensor, truth: str) -> str:
    by_design = " If that is by design, pass reference=." if truth != "the reference" else ""
    if not is_finite(found):
        return "is NaN or infinite."
    if not is_finite(expected):
        return f"cannot be compared with {truth}, which gave NaN. Move the inputs away from the edge of the domain."
    if gradient is None or not found.any():
        return f"is {'None' if gradient is None else 'zero'}, unlike {truth}. Return it from backward.{by_design}"
    factor = (found @ expected / expected.square().sum()).item()
    if relative_error(found, factor * expected) < 1e-3:
        return f"is {factor:.4g} times that of {truth}.{by_design}"
    return f"differs from {truth} by {relative_error(found, expected):.2%}.{by_design}"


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
        f"the gradient by input {index}": _along(gradient, probe.inputs[index], None)
        for index, gradient in zip(probe.wrt, gradients, strict=True)
    }
