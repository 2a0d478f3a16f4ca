"""Shows each validation to the user: as curves in the logger, and on a progress bar."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from mine.nn.ema import EMALogMeanExp
from mine.nn.pooling import GeM
from mine.training.best_weights import BestWeights


class Progress(Callback):
    """Curves are means over the folds. Nothing is read from the device between validations."""

    def __init__(
        self, selection: BestWeights, max_steps: int, title: str, curve: str, show_bar: bool, swapped: bool
    ) -> None:
        self._selection, self._max_steps, self._title, self._show_bar = selection, max_steps, title, show_bar
        self._curve, self._swapped = curve, swapped

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar = tqdm(
            desc=self._title,
            total=self._max_steps,
            initial=self._selection.step,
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
        curves, step = self._selection.curves, self._selection.step
        if curves.steps[-1] != step:
            return
        validation = float(np.mean(np.array(curves.validation[-1], float)))
        self._bar.set_postfix_str(f"validation {validation:.3f} nats", refresh=False)
        if trainer.logger and trainer.is_global_zero:
            metrics = {f"{self._curve}/validation": validation, f"{self._curve}/training": curves.training[-1]}
            metrics |= self._states()
            trainer.logger.log_metrics({key: value for key, value in metrics.items() if value is not None}, step)

    def _states(self) -> dict[str, float]:
        values: dict[str, list[torch.Tensor]] = {}
        for name, module in self._selection.module.named_modules():
            if isinstance(module, GeM):
                side = "x" if ("x_encoder" in name) != self._swapped else "y"
                values.setdefault(f"gem/p_{side}", []).append(module.p.detach().mean())
            elif isinstance(module, EMALogMeanExp):
                for key, value in {"log": module.log_average, "lag": module.log_lag}.items():
                    values[f"moving_average/{key}"] = [value.where(module.started, torch.nan).mean()]
        means = torch.stack([torch.stack(parts).mean() for parts in values.values()]).tolist() if values else []
        return {key: mean for key, mean in zip(values, means, strict=True) if not math.isnan(mean)}
