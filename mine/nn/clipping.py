"""Adaptive clipping (Belghazi et al., 2018, appendix 8.1.1), at the features that two losses share.

    g = g_main + g_mi · min(1, ‖g_main‖ / ‖g_mi‖)

MI has no upper limit, so its gradient can drown the main loss's. The paper compares the two at the
weights. At the features it takes no second backward pass, and a gradient scaler's factor cancels.
"""

from typing import Any

import torch
from torch import Tensor

from mine.nn.reductions import at_least_fp32


class AdaptiveClipFunction(torch.autograd.Function):
    """Returns two copies of the features: one for the main loss, and one whose gradient is capped."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        return features.clone(), features.clone()

    @staticmethod
    def backward(ctx: Any, main: Tensor, mi: Tensor) -> Tensor:
        cap, norm = at_least_fp32(main).norm(), at_least_fp32(mi).norm()
        return main + at_least_fp32(mi) * torch.where(norm > cap, cap / norm, 1.0)
