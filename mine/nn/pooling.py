"""Generalised-mean pooling (Radenović, Tolias and Chum, 2018): GeM(x) = (mean xᵖ)^(1/p).

It is the average at p = 1, and nears the maximum as p grows.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mine.errors import InputError
from mine.nn.reductions import at_least_fp32

FLOOR = 1e-6
LOWEST_POWER = -30.0  # ln of a term over the largest. Smaller ones are lost in rounding, and would be slow denormals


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


class GridGeM(GeM):
    """GeM of each cell of a grid."""

    def by_cell(self, maps: Tensor, cell: Sequence[int]) -> Tensor:
        """(B, C, H, W) -> (B, C, ⌈H / h⌉, ⌈W / w⌉), for a `cell` of h × w. The last cells are filled up with zeros."""
        (height, width), (h, w) = maps.shape[2:], cell
        if height % h or width % w:
            maps = functional.pad(maps, (0, -width % w, 0, -height % h))
        values = functional.threshold(at_least_fp32(maps), FLOOR, FLOOR).movedim(1, -1)
        cells = values.unflatten(2, (-1, w)).unflatten(1, (-1, h)).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        return PowerMeanFunction.apply(cells, at_least_fp32(self.p)).movedim(-1, 1)


class PowerMeanFunction(torch.autograd.Function):
    """y = (mean xᵖ)^(1/p) along axis 1 of positive x, (B, N, ..., C), with p of shape () or (C,).

        ∂y/∂xᵢ = y sᵢ / xᵢ,   ∂y/∂p = y (Σ sᵢ ln xᵢᵖ - ln yᵖ) / p²,   sᵢ = xᵢᵖ / Σ xᵖ

    On a CPU both passes take a quarter of autograd's time, which was a third of an encoder's.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: Tensor) -> Tensor:
        peak = x.amax(1, keepdim=True)
        logs = (x / peak).log_().mul_(p).clamp_(min=LOWEST_POWER)
        powers = logs.exp()
        total = powers.sum(1, keepdim=True)
        log_mean = (total / x.shape[1]).log_()
        mean = (log_mean / p).exp_().mul_(peak)
        ctx.save_for_backward(x, p, logs, powers, total, log_mean, mean)
        return mean.squeeze(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, p, logs, powers, total, log_mean, mean = ctx.saved_tensors
        by_log = gradient.unsqueeze(1) * mean
        shares = powers * (by_log / total)
        by_p = (shares * logs).sum(1, keepdim=True) - by_log * log_mean
        return shares.div_(x), by_p.sum_to_size(p.shape) / p.square()
