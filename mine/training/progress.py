"""Shows each validation to the user: as curves in the logger, and on a progress bar."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from tqdm import tqdm

from mine.nn.ema import EMALogMeanExp
from mine.nn.pooling import GeM
from mine.training.selection import Selection


class Progress(Callback):
    """Curves are means over the folds. Nothing is read from the device between validations."""

    def __init__(self, selection: Selection, max_steps: int, title: str, show_bar: bool) -> None:
        self._selection, self._max_steps, self._title, self._show_bar = selection, max_steps, title, show_bar

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar = tqdm(
            desc=self._title,
            total=self._max_steps,
            initial=self._selection.module.steps_done,
            unit="step",
            disable=not (self._show_bar and trainer.is_global_zero),
            mininterval=0.5,
        )
        self._report(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._bar.update()
        self._report(trainer)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._bar.total = self._bar.n  # stopping early is finishing
        self._bar.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def _report(self, trainer: Trainer) -> None:
        curves, step = self._selection.curves, self._selection.module.steps_done
        if curves.steps[-1] != step:
            return
        validation = float(np.mean(np.array(curves.validation[-1], float)))
        self._bar.set_postfix_str(f"validation {validation:.3f} nats", refresh=False)
        if trainer.logger and trainer.is_global_zero:
            metrics = {"bound/validation": validation, "bound/training": curves.training[-1], **self._states()}
            trainer.logger.log_metrics({key: value for key, value in metrics.items() if value is not None}, step)

    def _states(self) -> dict[str, float]:
        values: dict[str, list[torch.Tensor]] = {}
        for name, module in self._selection.module.named_modules():
            if isinstance(module, GeM):
                values.setdefault(f"gem/p_{'x' if 'x_encoder' in name else 'y'}", []).append(module.p.detach().mean())
            elif isinstance(module, EMALogMeanExp):
                for key, value in {"log": module.log_average, "lag": module.log_lag}.items():
                    values[f"moving_average/{key}"] = [value.where(module.started, torch.nan).mean()]
        means = torch.stack([torch.stack(parts).mean() for parts in values.values()]).tolist() if values else []
        return {key: mean for key, mean in zip(values, means, strict=True) if not math.isnan(mean)}


class Relabelled(Logger):
    """Keeps the curves of a later fit clear of an earlier one's: under other names, or after its `first_step`."""

    name = "mine"
    version = 0

    def __init__(self, logger: Logger, prefix: str = "", first_step: int = 0) -> None:
        super().__init__()
        self._logger, self._prefix, self._first_step = logger, prefix, first_step

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if step or not self._first_step:  # the earlier fit has logged the step at which they meet
            named = {self._prefix + key: value for key, value in metrics.items()}
            self._logger.log_metrics(named, self._first_step + (step or 0))

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._logger.log_hyperparams(params, *args, **kwargs)
