"""Notices updates that are too small for 16-bit weights to hold."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from mine.health.findings import Finding
from mine.health.locate import parameters_of

SAMPLE = 256  # entries of each weight
LEAST_CHANGED = 0.5


class RoundingWatch:
    """Compares each optimizer's narrow weights across `patience` steps, once its learning rate has stopped rising."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self._windows: dict[Optimizer, tuple[int, float, dict[Tensor, Tensor]]] = {}  # steps, rate, samples
        self.findings: list[Finding] = []

    def see_step(self, optimizer: Optimizer) -> None:
        steps, rate, before = self._windows.get(optimizer, (0, 0.0, {}))
        if steps == 0:
            before = {p: _sample(p) for p in parameters_of(optimizer) if p.itemsize < 4}
            rate = _rate(optimizer) if before else 0.0
        elif steps == self.patience and before:
            if _rate(optimizer) > rate:  # a warm-up
                del self._windows[optimizer]
                return
            self._judge(optimizer, before)
        self._windows[optimizer] = steps + 1, rate, before

    def _judge(self, optimizer: Optimizer, before: dict[Tensor, Tensor]) -> None:
        pushed = changed = 0.0
        for parameter in (p for group in optimizer.param_groups if group.get("lr") != 0 for p in group["params"]):
            if parameter in before and parameter.grad is not None and not parameter.grad.is_sparse:
                has_gradient, moved = _sample(parameter.grad) != 0, _sample(parameter) != before[parameter]
                pushed += parameter.numel() * has_gradient.float().mean().item()
                changed += parameter.numel() * (has_gradient & moved).float().mean().item()
        if changed < LEAST_CHANGED * pushed:
            message = (
                f"only {changed / pushed:.0%} of the {next(iter(before)).dtype} weights that get a gradient have "
                f"changed in {self.patience} steps: at a learning rate of {_rate(optimizer):.2g}, the updates are "
                "rounded away. Keep the weights in fp32 and use autocast (in Lightning, precision='bf16-mixed')."
            )
            self.findings.append(Finding("rounded_updates", "", message))


def _rate(optimizer: Optimizer) -> float:
    return max(float(group.get("lr") or 0) for group in optimizer.param_groups)


@torch.no_grad()
def _sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // SAMPLE | 1].clone()  # an odd stride meets every column
