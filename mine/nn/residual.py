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
from mine.nn.gaussian import GaussianFactorsFunction

MIN_UNEXPLAINED = 1e-5  # 1 - ρ². Below it, rounding in fp32 would show in the scores
FREE_CORRELATION = 0.5
LOGIT_SPEED = 5.0  # a logit has whole units to travel, where a weight has tenths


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
            # The sides are stacked along the rows, so that each operation runs once for both.
            z, own = torch.cat([x_outputs, y_outputs], 1).split([x_outputs.shape[-1] - 1, 1], -1)
            if self.start_width:
                start = torch.cat([x[..., : self.start_width], y[..., : self.start_width]], 1)
                z = torch.addcmul(functional.pad(start, (0, z.shape[-1] - self.start_width)), z, self.step)
            rho = self.logit.add(self.logit_change, alpha=LOGIT_SPEED).sigmoid()
            rho = functional.hardtanh(rho, 0.0, 1 - MIN_UNEXPLAINED / 4)  # a clamp whose backward is one kernel
            return GaussianFactorsFunction.apply(z, own.add(self.offset, alpha=0.5), rho, x_outputs.shape[1])


class LabelCritic(SeparableCritic):
    """Normalises a separable critic S over the classes of a label y, so that it need not learn to.

        T(x, y) = S(x, y) - ln Σ_c p(c) exp S(x, c)

    Args:
        critic: S.
        classes: (copies, C, ...), what S takes as y for each class. This critic takes the codes, (copies, B).
        log_prior: ln p, (copies, C).
        jitter: (copies, F), the size of the noise on x's first F features in training. Classes are often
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
            first, rest = x[..., : self.jitter.shape[-1]], x[..., self.jitter.shape[-1] :]
            first = torch.addcmul(first, torch.randn_like(first), self.jitter)
            x = torch.cat([first, rest], -1) if rest.numel() else first
        u, by_class = self.inner.embed(x, self.classes)
        normaliser = (self.score_all(u, by_class) + self.log_prior).logsumexp(-1, keepdim=True)
        v = by_class.gather(1, y.unsqueeze(-1).expand(-1, -1, by_class.shape[-1]))
        return torch.cat([u, -normaliser], -1), functional.pad(v, (0, 1), value=1.0)
