"""watch_gradients: the checks of GradientHealth, for a plain training loop. It needs torch alone."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self
from unittest.mock import patch

import torch
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from mine.errors import InputError
from mine.health import graph
from mine.health.codes import Action, resolve
from mine.health.findings import Findings
from mine.health.guard import takes_hooks
from mine.health.history import History
from mine.health.ignore import Ignore
from mine.health.locate import tensors_in
from mine.health.loop import Log
from mine.health.monitor import Monitor
from mine.health.plain_loop import PlainLoop


def watch_gradients(
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer],
    checks: Mapping[str, Action] | None = None,
    *,
    ignore: str | Sequence[str] = (),
    dump_dir: str | os.PathLike[str] | None = None,
    log: Log | None = None,
    log_every: int = 50,
) -> "GradientWatch":
    """A context in which the checks of `GradientHealth` run on your own loop. Put it around the whole loop.

    A GradScaler and gradient accumulation are found by themselves.

    Args:
        model: all that trains. Put several modules in an nn.ModuleList, and under DDP pass the wrapper.
        optimizer: one, or a list.
        checks, ignore: as for `GradientHealth`.
        dump_dir: where to save a batch that gave NaN. By default nothing is written.
        log: called as `log(metrics, step)` with the gradient norms, every `log_every` steps.
    """
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module, not {type(model).__name__}. Put several in an nn.ModuleList."
        )
    given = optimizer if isinstance(optimizer, Sequence) else [optimizer]
    optimizers = [getattr(each, "optimizer", each) for each in given]  # Fabric and Accelerate wrap theirs
    if not optimizers or not all(isinstance(each, Optimizer) and takes_hooks(each) for each in optimizers):
        raise InputError(
            f"optimizer must be a torch.optim.Optimizer or a list of them, not {type(optimizer).__name__}. "
            "If it wraps another, pass the inner one."
        )
    folder = None if dump_dir is None else os.fspath(dump_dir)
    loop = PlainLoop(model, optimizers, folder, log, log_every)
    return GradientWatch(loop, resolve({} if checks is None else checks), Ignore(ignore))


class GradientWatch:
    """Turns what a plain loop does into the monitor's events. A batch runs from one optimizer step to the next.

    torch has no hook for the start of a backward pass, nor for a step that a GradScaler skips, so this stands in for
    `torch.autograd.backward` and `GradScaler.step` while it is open.
    """

    _monitor: Monitor

    def __init__(self, loop: PlainLoop, actions: Mapping[str, Action], ignore: Ignore) -> None:
        self._loop, self._ignore, self._history = loop, ignore, History()
        self._findings = Findings(actions, self._history.warnings, self._history.notes, aloud=loop.rank == 0)
        self._undo: ExitStack | None = None
        self._calls = 0
        self._in_scaler = False

    def summary(self) -> dict[str, Any]:
        """`steps`, `skipped_steps`, `loss_scale`, `warnings` and `notes`, fit for JSON."""
        if self._undo:
            self._monitor.tally()
        return self._history.summary()

    def __enter__(self) -> Self:
        if self._undo:
            raise InputError("This watch is already open. Use one `with` around the whole loop.")
        if _is_sharded(self._loop):
            self._findings.note("no check can run on sharded weights or under XLA. Check on one device or DDP.")
        elif self._findings.wants(*self._findings.actions):
            with ExitStack() as undo:
                self._start(undo)
                self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        undo, self._undo = self._undo, None
        if undo is None:
            return
        with undo:
            self._monitor.audit.cancel()
            if kind is not None:
                self._monitor.tally()
                return
            self._monitor.end_fit()
            if not self._history.steps:
                self._findings.note("the optimizer took no step inside watch_gradients, so nothing was checked.")

    def _start(self, undo: ExitStack) -> None:
        self._monitor = Monitor(self._loop, None, self._history, self._findings, self._ignore)
        undo.callback(self._monitor.close)
        self._monitor.check_state()
        for name, module in self._loop.entries():
            undo.enter_context(module.register_forward_pre_hook(_Hook(partial(self._on_call, name)), with_kwargs=True))
        for optimizer in self._loop.optimizers:
            undo.enter_context(optimizer.register_step_post_hook(self._after_step))
        _stand_in(undo, torch.autograd, "backward", self._backward)
        _stand_in(undo, GradScaler, "step", self._scaler_step)
        self._monitor.begin_batch()

    def _on_call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if torch.is_grad_enabled() and not self._monitor.guard.is_replaying and not graph.in_backward():
            self._monitor.audit.see_inputs((args, kwargs))
            self._monitor.incidents.keep(self._history.steps, self._calls, self._loop.call(name, args, kwargs))
            self._calls += 1

    def _backward(self, backward: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
        if self._monitor.guard.is_replaying or graph.in_backward():  # re-entrant checkpointing nests them
            return backward(tensors, *args, **kwargs)
        for loss in tensors_in(tensors):
            self._monitor.before_backward(loss)
        try:
            return backward(tensors, *args, **kwargs)
        finally:
            self._monitor.after_backward()

    def _scaler_step(
        self, step: Callable[..., Any], scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        if not scaler.is_enabled() or optimizer not in self._loop.optimizers:
            return step(scaler, optimizer, *args, **kwargs)
        self._monitor.guard.scaler, self._in_scaler = scaler, True
        try:
            result = step(scaler, optimizer, *args, **kwargs)
            if not self._monitor.guard.stepped:  # the scaler has skipped it
                self._monitor.guard.measure(optimizer)
        finally:
            self._in_scaler = False
        self._after_step()
        return result

    @torch.compiler.disable
    def _after_step(self, *_: Any) -> None:
        if not self._in_scaler and not self._monitor.guard.is_replaying:
            self._monitor.end_batch()
            self._monitor.begin_batch()


class _Hook:
    """A forward pre-hook that does nothing in compiled code, or in a copy of the model made while it is watched."""

    def __init__(self, on_call: Callable[..., None] | None = None) -> None:
        self._on_call = on_call

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not torch.compiler.is_compiling() and self._on_call:
            self._on_call(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


def _stand_in(undo: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Until `undo` closes, `owner.name(...)` is `wrapper(original, ...)`."""
    original = getattr(owner, name)
    stand_in = torch.compiler.disable(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    undo.enter_context(patch.object(owner, name, stand_in))


def _is_sharded(loop: PlainLoop) -> bool:
    """FSDP and tensor parallelism shard the gradients, and XLA would compile at every read."""
    wrapped = any(hasattr(module, "_fsdp_wrapped_module") for module in loop.model.modules())
    return wrapped or loop.device.type == "xla" or any(hasattr(p, "device_mesh") for p in loop.model.parameters())
