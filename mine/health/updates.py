"""Does each optimizer step, on the gradients of this step alone?"""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health.findings import Finding, listed
from mine.health.locate import names_of, parameters_of, stored_values


class UpdateWatch:
    """Follows `.grad` from the backward passes to the steps. These faults are in the loop's code, so they show early.

    Attributes:
        received: the ids of the parameters that `after_backward` last found with a gradient.
    """

    def __init__(self, model: nn.Module, patience: int) -> None:
        self.model, self.patience = model, patience
        self.received: set[int] = set()
        self.backward_passes = 0
        self._steps: Counter[Optimizer] = Counter()
        self._waited: Counter[Optimizer] = Counter()  # batches with gradients, before the first step
        self._used: dict[Tensor, int] = {}  # by parameter, the id of a step's gradient that is not cleared yet
        self._added_to: set[Tensor] = set()
        self._stale: Counter[Tensor] = Counter()

    def before_backward(self) -> None:
        """It reads from the device only in the first steps, and only a gradient that was not set to None."""
        self.backward_passes += 1
        kept = _with_gradient([parameter for parameter, used in self._used.items() if used == id(parameter.grad)])
        self._used, self._added_to = {parameter: self._used[parameter] for parameter in kept}, set(kept)

    def after_backward(self) -> None:
        self.received = set(map(id, _with_gradient(list(self.model.parameters()))))

    def see_step(self, optimizer: Optimizer) -> None:
        self._steps[optimizer] += 1
        if self._steps[optimizer] > self.patience:
            return
        for parameter in parameters_of(optimizer):
            used = self._used.pop(parameter, None)
            self._stale[parameter] += parameter in self._added_to and used == id(parameter.grad)
            self._added_to.discard(parameter)
            if parameter.grad is not None and self._steps[optimizer] < self.patience:
                self._used[parameter] = id(parameter.grad)

    def end_batch(self, optimizers: Sequence[Optimizer]) -> None:
        idle = [optimizer for optimizer in optimizers if not self._steps[optimizer]]
        self._waited.update(each for each in idle if any(p.grad is not None for p in parameters_of(each)))

    def verdicts(self, optimizers: Sequence[Optimizer], patience: int) -> Iterator[Finding]:
        for index, optimizer in enumerate(optimizers):
            if not self._steps[optimizer] and self._waited[optimizer] >= patience:
                held = listed(names_of(self.model, parameters_of(optimizer)), 3)
                message = (
                    f"optimizer {index}, which holds {held}, gets gradients but has never stepped. Call its .step(); "
                    "perhaps another optimizer is stepped in its place. To rest it on purpose, detach its output or "
                    "call .requires_grad_(False) until its turn."
                )
                yield Finding("optimizer_not_stepped", str(index), message)
        if stale := [parameter for parameter, steps in self._stale.items() if steps > patience / 2]:
            names = listed(names_of(self.model, stale), 3)
            message = (
                f"the gradient of {names} is not cleared between steps, so each step also repeats those before it. "
                "Call optimizer.zero_grad() once a step: before the backward pass, or after the step."
            )
            yield Finding("zero_grad_not_called", "", message)


def _with_gradient(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Those whose gradient has a norm above 0, in one read."""
    flags = {p: stored_values(p.grad).norm() > 0 for p in parameters if p.grad is not None}
    if not flags:
        return []
    found = torch.stack([flag.to(parameters[0].device) for flag in flags.values()]).tolist()
    return [parameter for parameter, has_one in zip(flags, found, strict=True) if has_one]
