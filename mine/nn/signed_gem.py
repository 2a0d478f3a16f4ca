"""GeM of tokens that may be negative, and of a frozen model's tokens without keeping them.

The positive and the negative parts are pooled apart, so at p = 1 their difference is the mean:

    M⁺ = (mean max(x, 0)ᵖ)^(1/p),    M⁻ = (mean max(-x, 0)ᵖ)^(1/p)

ln M is a smooth function of 1/p on [0, 1], and a straight line where one token stands out. So its values at a few knots
give it for every exponent, by polynomial interpolation. They take the room of 20 tokens, however many there were.
"""

import math

import numpy as np
import torch
from torch import Tensor

from mine.nn.pooling import FLOOR, LOWEST_POWER, GeM

KNOTS = (1 - np.cos(np.linspace(0, math.pi, 10))) / 2  # of 1/p: Chebyshev's, from the maximum to the mean


def both_signs(tokens: Tensor) -> Tensor:
    """(B, C, L) -> (B, 2C, L). GeM's floor cuts each half to its positive part."""
    return torch.cat([tokens, -tokens], 1)


def log_power_means(tokens: Tensor, mask: Tensor) -> Tensor:
    """ln M⁺ and ln M⁻ at each knot: tokens (B, C, L) and a mask (B, L), False on padding -> (B, knots, 2C)."""
    real = mask.unsqueeze(1)
    logs = both_signs(tokens).where(real, 0.0).clamp_(min=FLOOR).log_()
    peak = logs.amax(-1)
    logs -= peak.unsqueeze(-1)
    shares = (mask / mask.sum(-1, keepdim=True)).to(logs.dtype).unsqueeze(-1)
    means = [(logs / knot).clamp_(min=LOWEST_POWER).exp_().bmm(shares).squeeze(-1) for knot in KNOTS[1:].tolist()]
    return torch.stack(
        [peak, *(peak + knot * own.log() for knot, own in zip(KNOTS[1:].tolist(), means, strict=True))], 1
    )


class SignedGeM(GeM):
    """Gives (B, 2C): M⁺, then M⁻. With an exponent for each channel, `channels` is 2C."""

    to_weights: Tensor

    def __init__(self, p: float = 3.0, channels: int | None = None) -> None:
        super().__init__(p, channels)
        inverse = np.linalg.inv(np.vander(2 * KNOTS - 1, increasing=True))
        self.register_buffer("to_weights", torch.tensor(inverse.T, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Of the tokens themselves, (B, C, L)."""
        return super().forward(both_signs(x.float()), mask)

    def interpolate(self, logs: Tensor) -> Tensor:
        """Of their `log_power_means`, (..., knots, 2C)."""
        with torch.autocast(logs.device.type, enabled=False):
            place = 2 / self.p.reshape(-1) - 1
            weights = self.to_weights @ torch.stack([place**power for power in range(len(KNOTS))])
            return (logs * weights).sum(-2).exp()
