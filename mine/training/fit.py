"""Trains a model's critic, from its start or from a checkpoint."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from mine.data.splits import Fold
from mine.diagnostics import Curves
from mine.evaluation import validation
from mine.evaluation.panels import Scorer
from mine.health.callback import GradientHealth
from mine.model.assembly import Model
from mine.nn.critics import Critic
from mine.settings import Settings, TrainingSettings
from mine.training.batches import Batches, RowOrder
from mine.training.checkpoints import Checkpoints
from mine.training.hardware import global_rank, trainer_arguments, world_size
from mine.training.isolation import quiet_lightning
from mine.training.module import CriticModule
from mine.training.progress import Progress
from mine.training.selection import Selection
from mine.training.stopping import Stopping


class Outlets(NamedTuple):
    """Where a fit leaves its traces, if anywhere."""

    logger: Logger | None
    checkpoints: Checkpoints | None
    name: str  # of the checkpoint
    title: str = "Training"  # of the progress bar

    def check_stop(self) -> None:
        if self.checkpoints:
            self.checkpoints.raise_if_stopped()


class Trained(NamedTuple):
    critic: Critic
    curves: Curves
    recent_gain: float
    health: dict[str, Any]
    bounds: list[float]  # each fold's best on its validation rows
    has_improved: bool  # on the first weights, in any fold


def fit(
    model: Model,
    scorer: Scorer,
    folds: Sequence[Fold],
    settings: Settings,
    outlets: Outlets,
    left_out: Sequence[bool] = (),
) -> Trained:
    """Folds that are `left_out` keep their first weights."""
    training, checkpoints = settings.training, outlets.checkpoints
    module = CriticModule(model.critic, len(folds), settings, model.x.device)
    selection = _selection(module, scorer, folds, training)
    for stopping, is_left_out in zip(selection.stopping, left_out, strict=False):
        stopping.is_done = is_left_out
    health = GradientHealth(settings.health, checkpoints.folder if checkpoints else None)
    parts: dict[str, Any] = {"module": module, "optimizer": module.optimizer, "selection": selection, "health": health}

    def snapshot() -> dict[str, Any]:
        return {name: part.state_dict() for name, part in parts.items()}

    progress = Progress(selection, training.max_steps, outlets.title, settings.progress)
    callbacks: list[Callback] = [health, selection, progress]
    if checkpoints:
        callbacks.append(checkpoints.callback(outlets.name, snapshot))
    with quiet_lightning():
        trainer = _trainer(settings, callbacks, outlets.logger)
        parts["scaler"] = trainer.precision_plugin
        if checkpoints and (saved := checkpoints.load(outlets.name)):
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        if not selection.is_done:
            if settings.compile:
                module.critic.compile()
            rows = [fold.train for fold in folds]
            order = RowOrder(rows, training.batch_size, settings.seed, global_rank(settings), world_size(settings))
            _run(trainer, module, Batches(model.x, model.y, order, range(module.steps_done, training.max_steps)))
            module.to(model.x.device)  # Lightning moves it to the CPU when the fit ends
            if checkpoints:
                checkpoints.save(outlets.name, snapshot())
    bounds, has_improved = [own.best for own in selection.stopping], any(own.best_step for own in selection.stopping)
    return Trained(selection.best, selection.curves, selection.recent_gain, health.summary(), bounds, has_improved)


def _selection(module: CriticModule, scorer: Scorer, folds: Sequence[Fold], training: TrainingSettings) -> Selection:
    rows = [fold.validation for fold in folds]
    stopping = [Stopping(training.patience, luck=1.5 / min(len(own), validation.MAX_ROWS)) for own in rows]
    # A few hundred rows are overfitted within tens of steps, so they are checked more often.
    three_epochs = 3 * len(folds[0].train) // training.batch_size
    check_every = min(training.validate_every, max(10, three_epochs))
    return Selection(module, partial(validation.validate, scorer=scorer, rows=rows), stopping, training, check_every)


def _trainer(settings: Settings, callbacks: list[Callback], logger: Logger | None) -> Trainer:
    return Trainer(
        **trainer_arguments(settings),
        callbacks=callbacks,
        logger=logger or False,
        log_every_n_steps=settings.training.validate_every,
        max_epochs=1,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )


def _run(trainer: Trainer, module: CriticModule, batches: Batches) -> None:
    try:
        trainer.fit(module, batches)
    except SystemExit as leaving:  # Lightning turns Ctrl-C into an exit, which would end the caller's interpreter
        raise leaving.__context__ or leaving from None
