"""Whether what a model takes for noise is not noise.

If q(y | x) is right, the slope ∂ ln q(y | x) / ∂y has mean 0 at every x, so those of two rows with nearly the same x
are unrelated. If y is a function of x that q has drawn too coarsely, they point the same way.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mine.estimators.density.closed_form import Model
from mine.estimators.density.network import DensityNetwork
from mine.estimators.limits import CHOICE_ROWS

if TYPE_CHECKING:
    from mine.estimators.density.choice import Read

AGREEMENT = 0.5  # a correlation of signs. A model with this much has missed about 0.6 nats


def leaves_structure(
    network: DensityNetwork, models: Sequence[Model | None], reads: Sequence["Read"], units: np.ndarray
) -> list[bool]:
    """For each split, from its training rows and their `units`. None stands for the network."""
    if not (reads[0].x.shape[1] and network.dim):
        return [False] * len(reads)
    x, y = (torch.stack([getattr(read, name)[:CHOICE_ROWS] for read in reads]) for name in ("x_inputs", "y_inputs"))
    with torch.enable_grad():
        (slopes,) = torch.autograd.grad(network.conditional(x, y.requires_grad_()).sum(), y)
        found = [
            _slopes(model, read) if model else of_network
            for model, read, of_network in zip(models, reads, slopes[..., : network.dim], strict=True)
        ]
    return [
        agreement > AGREEMENT
        for agreement in map(_agreement, x[..., : network.features], found, units[:, :CHOICE_ROWS])
    ]


def _slopes(model: Model, read: "Read") -> Tensor:
    y = read.y[:CHOICE_ROWS].clone().requires_grad_()
    return torch.autograd.grad(model.conditional(read.x[:CHOICE_ROWS], y).sum(), y)[0]


def _agreement(features: Tensor, slopes: Tensor, units: np.ndarray) -> float:
    """The largest correlation, over the columns, between the sign of a row's slope and that of its neighbour's."""
    checked = CHOICE_ROWS // 4
    features, unit = features.double(), torch.from_numpy(units).to(features.device)
    distances = torch.cdist(features[:checked], features)
    nearest = distances.masked_fill_(unit[:checked, None] == unit, torch.inf).argmin(1)  # of another subject
    signs = slopes.sign() - slopes.sign().mean(0)
    correlations = (signs[:checked] * signs[nearest]).mean(0) / signs.square().mean(0).clamp(min=0.1)
    return float(correlations.max()) - 2 / len(nearest) ** 0.5  # less what chance would give
