"""Generalised-mean pooling (Radenović, Tolias and Chum, 2018): GeM(x) = (mean xᵖ)^(1/p).

It is the average at p = 1, and nears the maximum as p grows.
"""

import math

import torch
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.reductions import at_least_fp32

FLOOR = 1e-6


class GeM(nn.Module):
    """Pools (B, C, *spatial) to (B, C), with a learned exponent.

    Values under 1e-6 count as 1e-6, so put a positive activation first. The sum is taken in log
    space and in fp32 at least, where no power overflows.

    Args:
        p: the exponent's first value, 1 or more.
        channels: C, for one exponent a channel. With None, all channels share one.
    """

    def __init__(self, p: float = 3.0, channels: int | None = None) -> None:
        super().__init__()
        if not 1 <= p < math.inf:
            raise InputError(f"GeM's exponent must be finite and at least 1, not {p}. Try 3.")
        self.channels = channels
        self.exponent = nn.Parameter(torch.full(() if channels is None else (channels,), float(p)))

    @property
    def p(self) -> Tensor:
        """The exponent in use, () or (C,). It is mirrored at 1, because a clamp would end its gradient for good."""
        return torch.where(self.exponent >= 1, self.exponent, 2 - self.exponent)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is (B, *spatial), and False on padding. A row that is all padding gives 0."""
        self._check(x, mask)
        values, p = at_least_fp32(x).flatten(2), at_least_fp32(self.p).reshape(-1, 1)
        if mask is None:
            log_mean = (p * values.clamp(min=FLOOR).log()).logsumexp(-1) - math.log(values.shape[-1])
        else:
            real = mask.bool().flatten(1).unsqueeze(1)
            powers = p * values.where(real, 1.0).clamp(min=FLOOR).log()
            log_sum = powers.where(real, -1e30).logsumexp(-1)  # finite, so an empty row has a finite gradient
            log_mean = log_sum - real.sum(-1).clamp(min=1).to(log_sum.dtype).log()
        pooled = (log_mean / p.squeeze(-1)).exp()
        return pooled.to(x.dtype) if x.is_floating_point() else pooled

    def _check(self, x: Tensor, mask: Tensor | None) -> None:
        if x.dim() < 3 or 0 in x.shape[2:] or (self.channels is not None and x.shape[1] != self.channels):
            raise InputError(
                f"GeM expects shape (batch, {self.channels or 'channels'}, *spatial), not {tuple(x.shape)}."
            )
        if mask is not None and mask.shape != (x.shape[0], *x.shape[2:]):
            raise InputError(f"GeM expects a mask of shape {(x.shape[0], *x.shape[2:])}, not {tuple(mask.shape)}.")

    def extra_repr(self) -> str:
        return f"channels={self.channels}"
