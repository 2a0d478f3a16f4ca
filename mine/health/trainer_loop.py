"""A Lightning Trainer, as the checks see it."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health.loop import Log, Visit
from mine.health.tracer import Tracer


class TrainerLoop:
    not_reproduced = (
        "A replay of the batch was finite, so the fault depends on the step, the loss scale, or a gradient too large "
        "to square."
    )

    def __init__(self, trainer: Trainer, model: LightningModule, dump_dir: str | None) -> None:
        self._trainer, self._module, self._dump_dir = trainer, model, dump_dir
        self.model: nn.Module = model
        self.device = trainer.strategy.root_device
        self.world_size, self.rank = trainer.world_size, trainer.global_rank
        self.log_every: int = trainer.log_every_n_steps  # type: ignore[attr-defined]
        self.logs: list[Log] = [logger.log_metrics for logger in trainer.loggers if trainer.is_global_zero]

    @property
    def optimizers(self) -> Sequence[Optimizer]:
        return self._trainer.optimizers

    @property
    def batches_per_step(self) -> int:
        return self._trainer.accumulate_grad_batches

    def folder(self) -> str | None:
        """Where the Trainer already writes. A Trainer that writes nothing gets no file from us either."""
        trainer = self._trainer
        if self._dump_dir is not None:
            return self._dump_dir
        if trainer.loggers or trainer.checkpoint_callbacks or Path(trainer.default_root_dir) != Path.cwd():
            return trainer.log_dir or trainer.default_root_dir
        return None

    def stateful(self) -> list[Any]:
        return [self._trainer.strategy, *(config.scheduler for config in self._trainer.lr_scheduler_configs)]

    def rerun(self, visit: Visit, tracer: Tracer) -> None:
        model = self._module
        takes_index = len(signature(model.training_step).parameters) > 1
        self._disarm()
        with self._trainer.precision_plugin.train_step_context(), tracer:
            output = model.training_step(*((visit.batch, visit.batch_idx) if takes_index else (visit.batch,)))
        loss = output.get("loss") if isinstance(output, dict) else output
        if model.automatic_optimization and isinstance(loss, Tensor):
            with tracer:
                loss.backward()

    def _disarm(self) -> None:
        """Shadow the methods through which a training step logs, calls hooks and updates. `replay` removes these."""

        def nothing(*_: Any, **__: Any) -> None:
            pass

        def backward(loss: Tensor, *args: Any, **kwargs: Any) -> None:
            loss.backward(*args, **kwargs)

        vars(self._module).update(log=nothing, log_dict=nothing, manual_backward=backward)
        vars(self._trainer.strategy).update(optimizer_step=lambda _, closure, *a, **k: closure())
