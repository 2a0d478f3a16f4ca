"""Gaussianisation by rank: z = Φ⁻¹(F(v)) for each column, with F its training distribution.

The map is monotone, so it keeps the mutual information and removes scale, offset and heavy tails.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

MAX_KNOTS = 128


@dataclass(frozen=True)
class QuantileMap:
    """Linear between knots, and flat beyond the last ones."""

    knots: Tensor  # (D, Q) float64: sorted training values
    levels: Tensor  # (Q,): the normal score of each knot's rank
    tied_levels: Tensor  # (D, Q): the score of a value equal to the knot, which is that of its tie's middle rank

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        """`values` is (N, D)."""
        rows = len(values)
        ordered = torch.from_numpy(np.sort(values.T.contiguous().numpy())).double()  # NumPy sorts 10 times faster
        reach = -float(_normal_score(torch.zeros(()), rows))
        evenly = torch.linspace(-reach, reach, min(MAX_KNOTS, 2 * int(rows**0.5) + 2), dtype=torch.float64)
        ranks = (torch.special.ndtr(evenly) * rows).long().clamp(0, rows - 1).unique()
        knots = ordered[:, ranks]
        middle = (torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True) - 1) / 2
        return cls(knots, _normal_score(ranks, rows), _normal_score(middle, rows))

    def __call__(self, values: Tensor) -> Tensor:
        """(N, D) -> (N, D) float32."""
        values = values.T.contiguous().double().clamp(self.knots[:, :1], self.knots[:, -1:])
        below = torch.searchsorted(self.knots, values, right=True) - 1
        beyond = (values - self.knots.gather(1, below)).div_(_steps(self.knots).gather(1, below)).float()
        between = self.levels[below].addcmul_(beyond, _steps(self.levels)[below])
        return torch.where(beyond == 0, self.tied_levels.gather(1, below), between).T


def _normal_score(rank: Tensor, rows: int) -> Tensor:
    return torch.special.ndtri((rank.double() + 0.5) / rows).float()


def _steps(points: Tensor) -> Tensor:
    """The distance to the next point. Nothing lies beyond the last, so any positive length serves there."""
    return torch.cat([points.diff(), torch.ones_like(points[..., :1])], -1)
