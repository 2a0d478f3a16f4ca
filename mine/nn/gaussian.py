"""The Gaussian critic as an inner product, so that one matrix product scores all pairs.

    T(u, v) = Σₖ [wₖ uₖ vₖ + h(uₖ) + h(vₖ)] + a + b
    h(z) = ½ (sₖ min(z², 9) - wₖ z²),   w = ρ / (1 - ρ²),   s = ρ / (1 + ρ)

Within three standard deviations that is the log density ratio of normal pairs with correlations ρ, in nats, but for
a constant. Real tails are heavier than normal ones, so beyond them an outlier surprises less.
"""

from typing import Any

import torch
from torch import Tensor

from mine.nn.reductions import at_least_fp32

MAX_SQUARE = 9.0


class GaussianFactorsFunction(torch.autograd.Function):
    """Two matrices, (copies, rows of a side, K + 2), the inner products of whose rows are T.

    The sides come stacked, with x's `x_rows` first: `z` is (copies, rows, K) and holds u and v, `own` is
    (copies, rows, 1) and holds a and b, and `rho` is (copies, K). Autograd's backward would take three times as many
    kernels, and at this size their number decides a step's time.
    """

    @staticmethod
    def forward(ctx: Any, z: Tensor, own: Tensor, rho: Tensor, x_rows: int) -> tuple[Tensor, Tensor]:
        z, own, rho = map(at_least_fp32, (z, own, rho.unsqueeze(1)))
        unexplained, above_one = 1 - rho.square(), 1 + rho
        weight, surprise = rho / unexplained, rho / above_one
        squares = z.square()
        capped = squares.clamp(max=MAX_SQUARE)
        with torch.autocast(z.device.type, enabled=False):
            own = own.baddbmm(capped, surprise.mT, alpha=0.5).baddbmm_(squares, weight.mT, alpha=-0.5)
        ctx.save_for_backward(z, squares, capped, weight, surprise, unexplained, above_one)
        one = torch.ones_like(own)
        x_factor = torch.cat([z[:, :x_rows] * weight, own[:, :x_rows], one[:, :x_rows]], -1)
        return x_factor, torch.cat([z[:, x_rows:], one[:, x_rows:], own[:, x_rows:]], -1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_x: Tensor, by_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        z, squares, capped, weight, surprise, unexplained, above_one = ctx.saved_tensors
        by_weighted_u, by_own = by_x[..., :-2], torch.cat([by_x[..., -2:-1], by_y[..., -1:]], 1)
        slope = (surprise * (squares <= MAX_SQUARE)).sub_(weight).mul_(z)  # h'(z)
        by_z = torch.cat([by_weighted_u * weight, by_y[..., :-2]], 1).addcmul_(by_own, slope)
        by_weight = (by_weighted_u * z[:, : by_x.shape[1]]).sum(1, keepdim=True)
        by_weight.baddbmm_(by_own.mT, squares, alpha=-0.5)
        # dw/dρ = 1 / (1 - ρ²) + 2w², and ds/dρ = 1 / (1 + ρ)².
        by_rho = by_weight.mul_(unexplained.reciprocal().addcmul_(weight, weight, value=2))
        return by_z, by_own, by_rho.addcdiv_(by_own.mT @ capped, above_one.square(), value=0.5).squeeze(1), None


def gaussian_factors(u: Tensor, v: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
    """The factors of T with a = b = 0, from u and v of shape (..., N, K) and one ρ for all, (K,)."""
    z = torch.cat([u, v], -2).reshape(-1, 2 * u.shape[-2], len(rho))
    factors = GaussianFactorsFunction.apply(z, z.new_zeros(*z.shape[:2], 1), rho.expand(len(z), -1), u.shape[-2])
    return factors[0].view(*u.shape[:-1], -1), factors[1].view(*v.shape[:-1], -1)
