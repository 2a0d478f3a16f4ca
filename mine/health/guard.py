"""Measures each optimizer step's gradients, and keeps a non-finite step from the weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from mine.health.locate import parameters_of, stored_values


@dataclass
class Reading:
    """One optimizer step. Its numbers stay on the device until `read_back`.

    `values` holds the norm of each gradient that is not None, then three more numbers: the sum of
    all ranks' norms (0 in one process), the loss, and the loss scale (1 without a scaler).
    """

    step: int
    optimizer: int
    parameters: list[nn.Parameter]
    has_gradient: list[bool]
    values: Any
    still_scaled: bool = False

    @property
    def finite(self) -> bool:
        return math.isfinite(sum(self.values))

    @property
    def loss(self) -> float:
        """Scaled, under a scaler, and summed over ranks."""
        return self.values[-2]

    @property
    def scale(self) -> float:
        return self.values[-1]

    def norms(self) -> list[float | None]:
        """The unscaled norm of each parameter's gradient, or None where it has none."""
        found, divisor = iter(self.values), self.scale if self.still_scaled and self.scale else 1.0
        return [next(found) / divisor if present else None for present in self.has_gradient]


def read_back(readings: list[Reading]) -> None:
    """Bring the values to the host, in one transfer."""
    waiting = [reading for reading in readings if isinstance(reading.values, Tensor)]
    if waiting:
        values = iter(torch.cat([reading.values for reading in waiting]).tolist())
        for reading in waiting:
            reading.values = [next(values) for _ in range(len(reading.values))]


def reading_is_free(device: torch.device) -> bool:
    return device.type == "cpu"


class Guard:
    """Skips a bad step by dropping its gradients, or, for fused Adam on a GPU, by a flag that stays on the device.

    It acts from the optimizer's own pre-step hook. That comes after clipping and the module's hooks,
    which expect gradients, and it also runs for an optimizer that is stepped behind Lightning's back.
    """

    def __init__(self, device: torch.device, scaler: Any, distributed: bool, skip: bool) -> None:
        self.device, self.scaler, self.distributed, self.skip = device, scaler, distributed, skip
        self.on_step: list[Callable[[Optimizer], None]] = []  # called once a step, with the gradients in place
        self.step = 0
        self.stepped = False  # in this batch
        self.waiting = False  # the last reading is still on the device
        self.readings: list[Reading] = []
        self._zero, self._one = torch.zeros((), device=device), torch.ones((), device=device)
        self._loss, self._loss_used = self._zero, True
        self._optimizers: list[Optimizer] = []
        self._hooks: dict[int, Any] = {}
        self._measured: dict[int, Reading] = {}
        self.is_replaying = False

    def watch(self, optimizer: Optimizer) -> int:
        """The optimizer's number, hooking it if it is new."""
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
            if takes_hooks(optimizer):
                self._hooks[id(optimizer)] = optimizer.register_step_pre_hook(partial(self._before_step, optimizer))
        return self._optimizers.index(optimizer)

    def release(self) -> None:
        for hook in self._hooks.values():
            hook.remove()
        for optimizer in self._optimizers:
            vars(optimizer).pop("found_inf", None)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Inside, no step is recorded or taken."""
        self.is_replaying = True
        try:
            yield
        finally:
            self.is_replaying = False

    def begin(self, step: int) -> None:
        self.step, self.stepped = step, False
        self._measured.clear()  # of steps that a scaler skipped

    def see_loss(self, loss: Tensor) -> None:
        """Add up the losses of one step, of which gradient accumulation makes several."""
        loss = loss.detach()
        if loss.dim() or loss.dtype != torch.float32 or loss.device != self.device:
            if self.scaler is not None and loss.dtype == torch.float16:
                return  # it has been scaled, and may overflow while the scaler calibrates
            loss = loss.to(self.device).sum(dtype=torch.float32)
        self._loss, self._loss_used = loss if self._loss_used else self._loss + loss, False

    def measure(self, optimizer: Optimizer) -> None:
        parameters = [p for p in parameters_of(optimizer) if p.requires_grad]
        gradients = [parameter.grad for parameter in parameters]
        scale = self._one if self.scaler is None else self.scaler.scale(self._one)
        values = torch.stack([*self._norms(gradients), self._zero, self._loss, scale]).detach()
        if self.distributed:  # so that all ranks skip together, even if only one rank's loss shows the fault
            values[-3] = values[:-3].sum()
            torch.distributed.all_reduce(values[-3:-1])
        self.stepped, self.waiting = True, self._can_wait(optimizer)
        reading = Reading(
            self.step,
            self.watch(optimizer),
            parameters,
            [gradient is not None for gradient in gradients],
            values if self.waiting else values.tolist(),
        )
        self.readings.append(reading)
        self._measured[id(optimizer)], self._loss_used = reading, True
        if id(optimizer) not in self._hooks:
            self._stop_if_bad(optimizer)

    def _norms(self, gradients: list[Tensor | None]) -> list[Tensor]:
        dense = [g if g.dtype == torch.float32 and not g.is_sparse else _widen(g) for g in gradients if g is not None]
        norms = torch._foreach_norm(dense) if dense else []
        return [norm if norm.device == self.device else norm.to(self.device) for norm in norms]

    def _can_wait(self, optimizer: Optimizer) -> bool:
        # Fused SGD takes the same flag, but leaves its momentum uninitialised if the first step is skipped.
        fused_adam = isinstance(optimizer, Adam) and all(group.get("fused") for group in optimizer.param_groups)
        return not reading_is_free(self.device) and (fused_adam or not self.skip)

    def _before_step(self, optimizer: Optimizer, _: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure: Callable[[], Any] | None = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if closure is None:
            return self._stop_if_bad(optimizer)

        def closure_then_check() -> Any:
            loss = closure()
            self._stop_if_bad(optimizer)
            return loss

        return args[:1], {**kwargs, "closure": closure_then_check}

    def _stop_if_bad(self, optimizer: Optimizer) -> None:
        if self.is_replaying:
            return optimizer.zero_grad(set_to_none=True)
        # A scaler leaves the unscaling to a fused optimizer, and says so in `grad_scale`. That is None if the model
        # has unscaled by hand, which may have been before the measurement or after it.
        if getattr(optimizer, "grad_scale", ...) is None and id(optimizer) in self._measured:
            self.readings.pop()
            self.measure(optimizer)
        elif id(optimizer) not in self._measured:
            self.measure(optimizer)
        for listener in self.on_step:
            listener(optimizer)
        reading = self._measured.pop(id(optimizer))
        reading.still_scaled, values = getattr(optimizer, "grad_scale", None) is not None, reading.values
        if self.skip and isinstance(values, Tensor):
            bad = values.sum().mul_(0).nan_to_num_(1).float()  # 0 times infinity is NaN too
            by_scaler = getattr(optimizer, "found_inf", None) if self.scaler is not None else None
            vars(optimizer)["found_inf"] = bad if by_scaler is None else bad.maximum(by_scaler)
        elif self.skip and not math.isfinite(sum(values)):
            optimizer.zero_grad(set_to_none=True)
        return None


def takes_hooks(optimizer: Optimizer) -> bool:
    """Wrappers such as Lookahead often skip Optimizer.__init__, which sets the hooks up."""
    try:
        optimizer.register_step_pre_hook(lambda *_: None).remove()
    except AttributeError:
        return False
    return True


def _widen(gradient: Tensor) -> Tensor:
    """Dense and at least fp32, in which a norm does not overflow."""
    values = stored_values(gradient)
    return values.float() if values.itemsize < 4 else values
