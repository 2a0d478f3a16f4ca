"""One logger for several fits."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger


class ShiftedLogger(Logger):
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
