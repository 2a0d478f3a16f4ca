"""What only stored critics and checkpoints hold. Nothing here is fitted any more, and none of it may change."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Variable

if TYPE_CHECKING:
    from mine.estimators.columns import Columns, Standardised
    from mine.estimators.critic.baselines.base import Baseline


@dataclass(frozen=True)
class QuantileMap:
    """Normal scores: linear between knots, and flat beyond the last ones. A point mass has a jump on either side."""

    knots: Tensor  # (D, Q) float64
    levels: Tensor  # (3, D, Q): the normal scores of the first, middle and last rank of the values that tie with each

    def __call__(self, values: Tensor, slack: Tensor | None = None) -> Tensor:
        """(N, D) -> (N, D) float32. A value within its `slack`, (N, D), of a knot ties with it."""
        values = values.T.double().clamp(self.knots[:, :1], self.knots[:, -1:])
        reach = 0 if slack is None else slack.T
        below = torch.searchsorted(self.knots.contiguous(), (values + reach).contiguous(), right=True) - 1
        first, middle, last = self.levels
        # Rolling wraps round at the last knot, beyond which nothing lies. There and at ties, 0 / 0 is never used.
        runs, rises = self.knots.roll(-1, 1) - self.knots, first.roll(-1, 1) - last
        beyond = values - self.knots.gather(1, below)
        between = last.gather(1, below).addcmul_((beyond / runs.gather(1, below)).float(), rises.gather(1, below))
        return torch.where(beyond <= reach, middle.gather(1, below), between).T


@dataclass(frozen=True)
class Unmixed:
    """The normal scores of independent components."""

    standardised: "Standardised"
    unmixing: Tensor
    normal: QuantileMap

    def __call__(self, columns: "Columns") -> Tensor:
        numbers, unmixing = self.standardised.exactly(columns.raw).float().double(), self.unmixing.double()
        slack = 2 * torch.finfo(torch.float32).eps * (numbers.abs() @ unmixing.abs())  # the knots were rounded
        return columns.beside_indicators(self.normal(numbers @ unmixing, slack))


@dataclass(frozen=True)
class Calibration:
    """In nats: linear between `values`, which are evenly spaced from `low` to `high`, and flat beyond."""

    low: float
    high: float
    values: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        return torch.from_numpy(np.interp(scores, np.linspace(self.low, self.high, len(self.values)), self.values))


@dataclass(frozen=True)
class Choice:
    """T = `network` of the network's score, plus `calibration` of the `baseline`'s."""

    name: str
    network: Calibration
    baseline: "Baseline | None" = None
    calibration: Calibration | None = None

    def __call__(self, network: Tensor, x: Variable, y: Variable, rows: np.ndarray) -> Tensor:
        if self.baseline and self.calibration:
            return self.network(network) + self.calibration(self.baseline.score_all(x, y, rows, network.device))
        return self.network(network)
