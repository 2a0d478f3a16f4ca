"""Gaussianisation by rank: z = Φ⁻¹(F(v)) for each column, with F its training distribution.

The map is monotone, so it keeps the mutual information and removes scale, offset and heavy tails.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

MAX_KNOTS = 128
CACHED_VALUES = 2**16  # mapped at a time, so that the many passes stay in the processor's cache


@dataclass(frozen=True)
class QuantileMap:
    """Linear between knots, and flat beyond the last ones. A point mass gets a jump on either side."""

    knots: Tensor  # (D, Q) float64: sorted training values
    levels: Tensor  # (3, D, Q): the normal scores of the first, middle and last rank of the values that tie with each

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        """`values` is (N, D)."""
        rows = len(values)
        ordered = torch.from_numpy(np.sort(values.T.contiguous().numpy())).double()  # NumPy sorts 10 times faster
        reach = -float(_normal_score(torch.zeros(()), rows))
        evenly = torch.linspace(-reach, reach, min(MAX_KNOTS, 2 * int(rows**0.5) + 2), dtype=torch.float64)
        ranks = (torch.special.ndtr(evenly) * rows).long().clamp(0, rows - 1).unique()
        knots = ordered[:, ranks]
        first, last = torch.searchsorted(ordered, knots), torch.searchsorted(ordered, knots, right=True) - 1
        return cls(knots, _normal_score(torch.stack([first, (first + last) / 2, last]), rows))

    def __call__(self, values: Tensor, slack: Tensor | None = None) -> Tensor:
        """(N, D) -> (N, D) float32. A value within its `slack`, (N, D), of a knot ties with it."""
        at_once = max(64, CACHED_VALUES // max(1, len(self.knots))) if values.is_cpu else len(values)
        parts = (own.split(at_once) for own in (values, slack) if own is not None)
        return torch.cat([self._apply(*rows) for rows in zip(*parts, strict=True)])

    def _apply(self, values: Tensor, slack: Tensor | None = None) -> Tensor:
        values = values.T.contiguous().double().clamp(self.knots[:, :1], self.knots[:, -1:])
        below = _last_knot_below(self.knots, values if slack is None else values + slack.T)
        first, middle, last = self.levels
        # Rolling wraps round at the last knot, beyond which nothing lies. There and at ties, 0 / 0 is never used.
        runs, rises = self.knots.roll(-1, 1) - self.knots, first.roll(-1, 1) - last
        beyond = values.sub_(self.knots.gather(1, below))
        between = last.gather(1, below).addcmul_((beyond / runs.gather(1, below)).float(), rises.gather(1, below))
        return torch.where(beyond <= (0 if slack is None else slack.T), middle.gather(1, below), between).T


def _last_knot_below(knots: Tensor, values: Tensor) -> Tensor:
    """An equal knot counts as below. On a CPU, a binary search without branches takes half the time of torch's."""
    if not values.is_cpu:
        return torch.searchsorted(knots.contiguous(), values, right=True) - 1
    index, stride = torch.zeros(values.shape, dtype=torch.long), 2 ** (knots.shape[1] - 1).bit_length()
    padded = torch.nn.functional.pad(knots, (0, stride - knots.shape[1]), value=torch.inf)
    while stride := stride // 2:
        index.add_(padded[:, stride:].gather(1, index) <= values, alpha=stride)
    return index


def _normal_score(rank: Tensor, rows: int) -> Tensor:
    return torch.special.ndtri((rank.double() + 0.5) / rows).float()
