"""Trains the network by maximum likelihood, in the loop that trains the critic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mine.estimators.density.network import DensityNetwork
from mine.training.module import Trainable
from mine.training.stopping import ValidationBound


class MaximumLikelihood(Trainable):
    def __init__(self, network: DensityNetwork, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        self.critic, self._options = network, {"lr": learning_rate, "weight_decay": weight_decay}

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> dict[str, Tensor]:
        gain = self.critic(*batch).mean(1)
        return {"loss": -gain.sum(), "mi": gain.detach()}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        options: Any = self._options
        return torch.optim.AdamW(self.parameters(), betas=(0.9, 0.99), fused=True, **options)


@dataclass
class Resident:
    """One side's inputs on the device, (copies, N, features). A copy with fewer rows is padded."""

    values: Tensor
    is_resident: bool = True

    def __post_init__(self) -> None:
        self.device, self.row_values = self.values.device, self.values.shape[2]

    def take(self, rows: np.ndarray) -> Tensor:
        indices = torch.from_numpy(rows).to(self.device, non_blocking=True)
        return self.values.take_along_dim(indices[..., None], 1)


def validate(x: Tensor, y: Tensor, network: DensityNetwork) -> list[ValidationBound]:
    return [ValidationBound(gain, 0.0) for gain in network(x, y).mean(1).tolist()]
