"""GradientHealth: a Lightning callback under which no run fails silently. docs/gradient-health.md has the codes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor
from torch.optim import Optimizer

from mine.health.codes import Action, resolve
from mine.health.findings import Findings
from mine.health.history import History
from mine.health.ignore import Ignore
from mine.health.monitor import Monitor
from mine.health.trainer_loop import TrainerLoop


class GradientHealth(Callback):
    """Catches faults in a model's gradients within 50 steps, and keeps NaN from its weights.

    It needs nothing from the model, and changes no number in a healthy run. A module may list the
    custom Functions that it must apply in an attribute, `expected_functions`.

    Args:
        checks: "raise", "warn" or "off", by code. By default faults raise GradientHealthError and symptoms warn.
        dump_dir: where to save a batch that gave NaN. By default it is the Trainer's folder, if it uses one.
        ignore: patterns such as "backbone.pooler.*", for parameters that are not meant to train.
    """

    def __init__(
        self,
        checks: Mapping[str, Action] | None = None,
        dump_dir: str | os.PathLike[str] | None = None,
        *,
        ignore: str | Sequence[str] = (),
    ) -> None:
        self._ignore = Ignore(ignore)
        self._actions = resolve({} if checks is None else checks)
        self._dump_dir = None if dump_dir is None else os.fspath(dump_dir)
        self._history = History()
        self._history_is_stale = False
        self._monitor: Monitor | None = None

    def summary(self) -> dict[str, Any]:
        """The last fit's `steps`, `skipped_steps`, `loss_scale`, `warnings` and `notes`, fit for JSON."""
        if self._monitor:
            self._monitor.tally()
        return self._history.summary()

    def state_dict(self) -> dict[str, Any]:
        """Plain values. It raises if the weights are not finite, so that they never replace a good checkpoint."""
        if self._monitor:
            self._monitor.tally()
            self._monitor.check_state()
        return self._history.to_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._history, self._history_is_stale = History.from_dict(state_dict), False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._monitor = None  # that of a fit which raised

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._history_is_stale:
            self._history = History()
        history, self._history_is_stale = self._history, True
        history.steps = max(history.steps, _steps_so_far(trainer))
        findings = Findings(self._actions, history.warnings, history.notes, aloud=trainer.is_global_zero)
        if not _holds_whole_gradients(trainer.strategy):
            findings.note(f"no check can run under {type(trainer.strategy).__name__}. Check on one device or DDP.")
        elif findings.wants(*self._actions):
            loop = TrainerLoop(trainer, pl_module, self._dump_dir)
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            self._monitor = Monitor(loop, scaler, history, findings, self._ignore)
            self._monitor.check_state()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._monitor:
            self._monitor.begin_batch()
            self._monitor.audit.see_inputs(batch)
            self._monitor.incidents.keep(self._history.steps, batch_idx, batch)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self._monitor:
            self._monitor.before_backward(loss)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._monitor:
            self._monitor.after_backward()

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        if self._monitor:
            self._monitor.guard.measure(optimizer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._monitor:
            self._monitor.end_batch()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_checkpoints()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_checkpoints()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._monitor:
            self._monitor.audit.cancel()
            self._monitor.end_fit()
            self._monitor.close()
            self._monitor = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._monitor:
            self._monitor.close()

    def _before_checkpoints(self) -> None:
        """A checkpoint of weights alone does not ask for `state_dict`."""
        if self._monitor:
            self._monitor.audit.cancel()
            self._monitor.settle()
            self._monitor.check_state()


def _steps_so_far(trainer: Trainer) -> int:
    """The private count is of batches. The public one is the same, but counts each of several optimizers."""
    try:
        return trainer.fit_loop.epoch_loop._batches_that_stepped
    except AttributeError:
        return trainer.global_step


def _holds_whole_gradients(strategy: Strategy) -> bool:
    """FSDP, DeepSpeed and tensor parallelism shard the gradients, and XLA would compile at every read."""
    plain = isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy)
    return plain and strategy.root_device.type != "xla"
