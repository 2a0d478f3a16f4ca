"""The default critic: a Gaussian critic whose coordinates and correlations a network corrects.

    T(x, y) = Σₖ [ρₖ uₖ vₖ - ½ ρₖ² (uₖ² + vₖ²)] / (1 - ρₖ²) + a(x) + b(y)
    u = u₀(x) + σ δ(x),   v = v₀(y) + σ ε(y),   σ = √(1 - ρ₀²)

u₀, v₀ and ρ₀ are the closed-form start, and the encoders give δ, a and ε, b. Steps of size σ suit a sharp component
and a loose one alike. Components beyond the start's have u₀ = v₀ = 0, and are the network's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mine.nn.critics import Critic, SeparableCritic

MIN_UNEXPLAINED = 1e-5  # 1 - ρ². Below it, rounding in fp32 would show in the scores
MAX_SQUARE = 9.0  # of a coordinate. Real tails are heavier than normal ones, so outliers surprise less
FREE_CORRELATION = 0.5
LOGIT_SPEED = 5.0  # a logit has whole units to travel, where a weight has tenths


def gaussian_factors(
    u: Tensor, v: Tensor, rho: Tensor, a: Tensor | float = 0, b: Tensor | float = 0
) -> tuple[Tensor, Tensor]:
    """Two matrices (..., B, K + 2), the inner products of whose rows are T. `a` and `b` are (..., B, 1)."""
    weight, surprise = rho / (1 - rho.square()), rho / (1 + rho)

    def own_terms(coordinates: Tensor) -> Tensor:
        squares = coordinates.square()
        return (squares.clamp(max=MAX_SQUARE) @ surprise.unsqueeze(-1) - squares @ weight.unsqueeze(-1)) / 2

    a, b = a + own_terms(u), b + own_terms(v)
    one = torch.ones_like
    return torch.cat([u * weight.unsqueeze(-2), a, one(a)], -1), torch.cat([v, one(b), b], -1)


class ResidualCritic(SeparableCritic):
    """Inputs are (copies, B, F), and their first S features are u₀ or v₀.

    Args:
        x_encoder, y_encoder: give (copies, B, K + 1), near 0 at first, with K ≥ S.
        correlations: ρ₀, (copies, K), and 0 for a component without a start.
        start_width: S.
    """

    logit: Tensor
    step: Tensor
    offset: Tensor

    def __init__(self, x_encoder: nn.Module, y_encoder: nn.Module, correlations: Tensor, start_width: int) -> None:
        super().__init__(x_encoder, y_encoder)
        self.start_width = start_width
        unexplained = 1 - correlations.double().square()
        # The change is the parameter, so that weight decay pulls ρ towards its start and not towards ½.
        self.logit_change = nn.Parameter(torch.zeros(correlations.shape))
        self.register_buffer("logit", torch.where(correlations > 0, correlations, FREE_CORRELATION).logit().float())
        self.register_buffer("step", unexplained.sqrt().float().unsqueeze(1))
        self.register_buffer("offset", -unexplained.log().sum(1).float().reshape(-1, 1, 1) / 2)

    def embed(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        x_outputs, y_outputs = super().embed(x, y)
        with torch.autocast(x_outputs.device.type, enabled=False):
            (u, a), (v, b) = self._bend(x, x_outputs), self._bend(y, y_outputs)
            rho = (self.logit + LOGIT_SPEED * self.logit_change).sigmoid().clamp(max=1 - MIN_UNEXPLAINED / 4)
            return gaussian_factors(u, v, rho, a + self.offset, b)

    def _bend(self, inputs: Any, outputs: Tensor) -> tuple[Tensor, Tensor]:
        shift, own_term = outputs.split([outputs.shape[-1] - 1, 1], -1)
        if not self.start_width:
            return shift, own_term
        start = functional.pad(inputs[..., : self.start_width], (0, shift.shape[-1] - self.start_width))
        return torch.addcmul(start, shift, self.step), own_term


class LabelCritic(SeparableCritic):
    """Normalises a separable critic S over the classes of a label y, so that it need not learn to.

        T(x, y) = S(x, y) - ln Σ_c p(c) exp S(x, c)

    Args:
        critic: S.
        classes: (copies, C, ...), what S takes as y for each class. This critic takes the codes, (copies, B).
        log_prior: ln p, (copies, C).
        jitter: (copies, F), the size of the noise on x in training, or (copies, 0) for none. Classes are often
            separable on the training rows, where without noise nothing would stop the critic from growing too sure.
    """

    classes: Tensor
    log_prior: Tensor
    jitter: Tensor

    def __init__(self, critic: Critic, classes: Tensor, log_prior: Tensor, jitter: Tensor) -> None:
        Critic.__init__(self)
        self.inner = critic
        self.register_buffer("classes", classes)
        self.register_buffer("log_prior", log_prior.unsqueeze(1))
        self.register_buffer("jitter", jitter.unsqueeze(1), persistent=False)

    def embed(self, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        if self.training and self.jitter.numel():
            x = torch.addcmul(x, torch.randn_like(x), self.jitter)
        u, by_class = self.inner.embed(x, self.classes)
        normaliser = (self.score_all(u, by_class) + self.log_prior).logsumexp(-1, keepdim=True)
        v = by_class.gather(1, y.unsqueeze(-1).expand(-1, -1, by_class.shape[-1]))
        return torch.cat([u, -normaliser], -1), functional.pad(v, (0, 1), value=1.0)
