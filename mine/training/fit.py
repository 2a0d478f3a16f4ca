"""Trains the copies of a critic, one a fold, from their first weights or from a checkpoint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer

from mine.cluster.signals import stop
from mine.config.settings import TrainingSettings
from mine.data.splits import Fold
from mine.health.callback import GradientHealth
from mine.statistics.diagnostics import Curves
from mine.storage.checkpoint import Checkpoint
from mine.training.batches import Batches, RowOrder, Rows
from mine.training.isolation import callers_signals, quiet_lightning
from mine.training.module import Trainable
from mine.training.progress import Progress
from mine.training.runtime import Runtime, math_mode
from mine.training.selection import Selection, Validate
from mine.training.stopping import MAX_VALIDATION_ROWS, Stopping

WARMUP_STEPS = 20  # Adam's first steps are full-sized whatever the gradient, and would undo a good start
LUCK = 1.5  # nats, over the number of validation rows: how far the best of many validations is ahead by chance
MIN_CHECK_EVERY = 10  # steps


class Trained(NamedTuple):
    critic: Any  # each copy at its best
    curves: Curves
    recent_gain: float
    health: dict[str, Any]
    bounds: list[float]  # each copy's best on its validation rows
    has_improved: bool  # on the first weights, in any copy


def train(
    module: Trainable,
    inputs: tuple[Rows, Rows],
    folds: Sequence[Fold],
    validate: Validate,
    settings: TrainingSettings,
    runtime: Runtime,
    *,
    title: str = "Training",
    curve: str = "bound",  # what the logger calls the value that is raised
    compile: bool = False,
    left_out: Sequence[bool] = (),
    preprocessing: Any = None,
    swapped: bool = False,  # the critic's x is the user's y
) -> Trained:
    """Copies that are `left_out` keep their first weights. `preprocessing` is kept in each checkpoint."""
    checkpoints = runtime.checkpoints
    saved = checkpoints.load() if checkpoints else None
    selection = _selection(module.to(runtime.device), validate, folds, settings, left_out)
    health = GradientHealth(runtime.health, checkpoints.folder if checkpoints else None)
    parts: dict[str, Any] = {"module": module, "selection": selection, "health": health}

    def snapshot() -> Checkpoint:
        states = {name: part.state_dict() for name, part in parts.items()}
        return Checkpoint(**states, optimizer=trainer.optimizers[0].state_dict(), preprocessing=preprocessing)

    progress = Progress(selection, settings.max_steps, title, curve, runtime.progress, swapped)
    callbacks = [_StepSetup(selection, runtime, saved), health, selection, progress]
    if checkpoints:
        callbacks.append(checkpoints.callback(snapshot))
    # A signal now waits for the end of the step, if the fit can be saved there.
    stops_at_once = checkpoints is None and runtime.ranks.is_first
    with quiet_lightning(), math_mode(runtime.device, runtime.tf32), stop.at_once(stops_at_once):
        trainer = _trainer(runtime, callbacks, settings.validate_every)
        parts["scaler"] = trainer.precision_plugin
        for name, part in parts.items() if saved else ():
            part.load_state_dict(getattr(saved, name))
        if not selection.is_done:
            if compile:
                module.critic.compile()
            rows, ranks = [fold.train for fold in folds], runtime.ranks
            order = RowOrder(rows, settings.batch_size, runtime.seed, ranks.rank, ranks.size)
            with callers_signals(trainer):
                trainer.fit(module, Batches(*inputs, order, range(selection.step, settings.max_steps)))
            module.to(runtime.device)  # Lightning moves it to the CPU when the fit ends
            if checkpoints:
                checkpoints.save(snapshot())
    bounds, has_improved = [own.best for own in selection.stopping], any(own.best_step for own in selection.stopping)
    return Trained(selection.best, selection.curves, selection.recent_gain, health.summary(), bounds, has_improved)


class _StepSetup(Callback):
    """Makes the learning rate and the random numbers functions of the step, so that a resumed fit is identical."""

    def __init__(self, selection: Selection, runtime: Runtime, saved: Checkpoint | None) -> None:
        self._selection, self._runtime, self._saved = selection, runtime, saved

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        (self._optimizer,) = trainer.optimizers
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        if self._saved:
            self._optimizer.load_state_dict(self._saved.optimizer)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        step = self._selection.step
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1.0, (step + 1) / WARMUP_STEPS)
        self._runtime.seed_torch(self._runtime.ranks.rank, step)


def _selection(
    module: Trainable, validate: Validate, folds: Sequence[Fold], settings: TrainingSettings, left_out: Sequence[bool]
) -> Selection:
    lucks = (LUCK / min(len(fold.validation), MAX_VALIDATION_ROWS) for fold in folds)
    stopping = [Stopping(settings.patience, luck, settings.needs_lead) for luck in lucks]
    for own, is_left_out in zip(stopping, left_out, strict=False):
        own.is_done = is_left_out
    # A few hundred rows are overfitted within tens of steps, so they are checked more often.
    three_epochs = 3 * len(folds[0].train) // settings.batch_size
    check_every = min(settings.validate_every, max(MIN_CHECK_EVERY, three_epochs))
    return Selection(module, validate, stopping, settings.max_steps, check_every, settings.average_weights)


def _trainer(runtime: Runtime, callbacks: list[Callback], log_every: int) -> Trainer:
    return Trainer(
        **runtime.trainer_arguments(),
        callbacks=callbacks,
        logger=runtime.logger or False,
        log_every_n_steps=log_every,
        max_epochs=1,
        limit_val_batches=0,  # Selection validates the averaged weights instead
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
