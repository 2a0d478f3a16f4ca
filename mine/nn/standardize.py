"""Running standardisation of a critic's input, so that no column's scale or offset matters."""

import math

import torch
from torch import Tensor, nn

from mine.nn.buffers import update_buffers
from mine.nn.reductions import at_least_fp32, masked_mean

RATE = 0.05  # a batch's weight, once the plain mean of the batches so far would give it less
ROUNDING = 1e-6  # of the mean; a column with less spread is constant
LIMIT = 8.0  # standard deviations; a column that is nearly always constant would otherwise overflow exp


class Standardize(nn.Module):
    """(x - mean) / spread for each channel of (B, C, *spatial). Finite batches in training mode move both.

    Unlike batch normalisation, it leaves rows out by a mask, starts from the first batch, and has no epsilon to
    set a scale. With the `identity_state`, its input passes unchanged, also in training.
    """

    mean: Tensor
    spread: Tensor
    rate: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.register_buffer("rate", torch.ones(()))

    def forward(self, values: Tensor, real: Tensor | None, across_ranks: bool) -> Tensor:
        """`real` is boolean (B, *spatial), and False where the values are padding."""
        columns = at_least_fp32(values if values.dim() == 2 else values.movedim(1, -1))
        mean, spread = self._update(columns.detach(), real, across_ranks) if self.training else (self.mean, self.spread)
        standard = (columns - mean) / spread.where(spread > ROUNDING * mean.abs(), 1)
        limit = LIMIT / self.rate.sign().to(standard.dtype)  # the identity has none
        standard = standard.clamp(-limit, limit).to(values.dtype)
        return standard if values.dim() == 2 else standard.movedim(-1, 1)

    def _update(self, columns: Tensor, real: Tensor | None, across_ranks: bool) -> tuple[Tensor, Tensor]:
        rows, keep = columns.flatten(0, -2).T, None if real is None else real.flatten()
        rows = rows if keep is None else rows.where(keep, 0)
        batch_mean = masked_mean(rows, keep, (-1,), across_ranks)
        variance = masked_mean((rows - batch_mean[:, None]).square_(), keep, (-1,), across_ranks)
        rate, old_mean, old_spread = (buffer.to(columns.dtype) for buffer in (self.rate, self.mean, self.spread))
        usable = (rate * variance.sum()).log().abs() < math.inf  # neither 0, nor NaN, nor infinite
        old_variance = old_spread.square() + rate * (batch_mean - old_mean).square()
        spread = old_variance.lerp_(variance, rate).sqrt_().where(usable, old_spread)
        mean = old_mean.lerp(batch_mean, rate).where(usable, old_mean)
        update_buffers(self, mean=mean, spread=spread, rate=(rate / (1 + rate)).clamp_(min=RATE).where(usable, rate))
        return mean, spread

    def identity_state(self) -> dict[str, Tensor]:
        return {"mean": torch.zeros_like(self.mean), "spread": torch.ones_like(self.spread), "rate": 0 * self.rate}
