"""Gradient reversal (Ganin and Lempitsky, 2015): one backward pass trains two parts against each other."""

from typing import Any

import torch
from torch import Tensor


class ReverseGradientFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: float | Tensor) -> Tensor:
        ctx.factor = -scale
        return x.clone()  # a view would forbid an in-place layer after it

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None


def reverse_gradient(x: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """The identity on the way forward. On the way back, the gradient is multiplied by -scale."""
    return ReverseGradientFunction.apply(x, scale.detach() if isinstance(scale, Tensor) else scale)
