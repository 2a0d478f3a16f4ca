"""Averages the weights, validates the average, and keeps each fold's best."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from mine.diagnostics import Curves
from mine.evaluation.validation import Verdict
from mine.model.blueprint import tensors_of_copy
from mine.nn.critics import Critic
from mine.settings import TrainingSettings
from mine.training.module import CriticModule
from mine.training.stopping import Stopping

MEMORY = 0.15  # the average reaches back over about this share of the steps so far


class Selection(Callback):
    def __init__(
        self,
        module: CriticModule,
        validate: Callable[[Critic], list[Verdict]],
        stopping: Sequence[Stopping],
        settings: TrainingSettings,
        check_every: int,
    ) -> None:
        self.module, self.stopping, self.curves = module, list(stopping), Curves([], [], [])
        self.averaged = deepcopy(module.critic).requires_grad_(False).eval()
        self.best = deepcopy(self.averaged)
        self._validate, self._settings, self._check_every = validate, settings, check_every
        self._weights = list(self.averaged.parameters()), list(module.critic.parameters())
        self._recent: list[torch.Tensor] = []  # the training bounds since the last check

    @property
    def is_done(self) -> bool:
        return self.module.steps_done >= self._settings.max_steps or all(fold.is_done for fold in self.stopping)

    @property
    def recent_gain(self) -> float:
        """Nats gained in the last quarter of training, by folds that were cut short, averaged over all folds."""
        steps, bounds = np.array(self.curves.steps), np.maximum.accumulate(np.array(self.curves.validation, float))
        gains = bounds[-1] - bounds[np.searchsorted(steps, 0.75 * steps[-1], side="right") - 1]
        return float(np.nan_to_num(gains * [not fold.is_done for fold in self.stopping]).mean())

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not self.curves.steps:
            self._check(trainer)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.module.steps_done += 1
        self._recent.append(outputs["bound"])
        weight = 1 / (1 + MEMORY * self.module.steps_done) if self._settings.average_weights else 1.0
        torch._foreach_lerp_(*self._weights, weight)  # type: ignore[arg-type]
        if self.module.steps_done % self._check_every == 0 or self.is_done:
            self._check(trainer)
            trainer.should_stop = self.is_done

    @torch.no_grad()
    def _check(self, trainer: Trainer) -> None:
        for averaged, current in zip(self.averaged.buffers(), self.module.critic.buffers(), strict=True):
            averaged.copy_(current)
        # Rank 0 judges for all, so that the ranks stop together and count each row once.
        verdicts = trainer.strategy.broadcast(self._validate(self.averaged) if trainer.is_global_zero else [])
        for fold, (stopping, verdict) in enumerate(zip(self.stopping, verdicts, strict=True)):
            if stopping.is_new_best(self.module.steps_done, verdict):
                sources = tensors_of_copy(self.averaged, fold)
                for kept, source in zip(tensors_of_copy(self.best, fold), sources, strict=True):
                    kept.copy_(source)
        training = float(torch.stack(self._recent).nanmean()) if self._recent else None
        self._recent.clear()
        self.curves.append(self.module.steps_done, training, [verdict.bound for verdict in verdicts])

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.module.steps_done,
            "averaged": self.averaged.state_dict(),
            "best": self.best.state_dict(),
            "stopping": [asdict(fold) for fold in self.stopping],
            "curves": asdict(self.curves),
            "recent": list(self._recent),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.module.steps_done = state_dict["step"]
        self.averaged.load_state_dict(state_dict["averaged"])
        self.best.load_state_dict(state_dict["best"])
        self.stopping = [Stopping(**fold) for fold in state_dict["stopping"]]
        self.curves = Curves(**state_dict["curves"])
        self._recent = [bound.to(self.module.device) for bound in state_dict["recent"]]
