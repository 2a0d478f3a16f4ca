"""Two autoregressive densities of the target, given the context and alone, masked as in MADE (Germain et al., 2015).

    q(v | x) = |det A| Πⱼ q(eⱼ | e₁ … eⱼ₋₁, x),    e = (v - prediction) A - m(x)

It begins as a Gaussian linear regression, whose error A whitens. Tensors are (copies, ..., features).
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mine.nn.layers import MLP, Linear

COMPONENTS = 4  # of each number's Gaussian mixture
TAIL = 4.0  # standard deviations, beyond which a number is read on a log scale
MAX_LOG_SCALE = 7.0


def tamed(values: Tensor) -> Tensor:
    return TAIL * (values / TAIL).asinh()


class MaskedLinear(Linear):
    """Output j sees input i only if `before[i] < after[j]`."""

    mask: Tensor

    def __init__(self, before: Tensor, after: Tensor, copies: int) -> None:
        super().__init__(len(before), len(after), copies)
        self.register_buffer("mask", (before[:, None] < after).float().repeat(copies, 1, 1), persistent=False)
        self.weight.requires_grad_(bool(self.mask.any()))  # a lone column has none before it

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        flat = torch.baddbmm(self.bias.unsqueeze(1), x.flatten(1, -2), self.weight * self.mask)
        return flat.unflatten(1, x.shape[1:-1])


class Autoregressive(nn.Module):
    """A Gaussian mixture for each whitened number, and then a softmax for each code, given the columns before it."""

    start: Tensor

    def __init__(self, whitening: Tensor, classes: Sequence[int], width: int) -> None:
        """`whitening` is triangular, (copies, D, D)."""
        super().__init__()
        copies, self.dim, self.classes = len(whitening), whitening.shape[1], list(classes)
        self.register_buffer("start", whitening.float())
        self.mixing = nn.Parameter(torch.zeros_like(self.start)) if self.dim else None
        of_codes = self.dim + torch.arange(len(classes)).repeat_interleave(torch.tensor(classes, dtype=torch.long))
        hidden = torch.arange(width) * (self.dim + len(classes)) // width - 0.5  # the first see no column at all
        self.first = MaskedLinear(torch.cat([torch.arange(self.dim), of_codes]), hidden, copies)
        self.last = _zeroed(
            MaskedLinear(hidden, torch.cat([torch.arange(self.dim).repeat(3 * COMPONENTS), of_codes]), copies)
        )
        with torch.no_grad():  # equal components would stay equal
            self.last.bias[:, : COMPONENTS * self.dim] = torch.linspace(-0.3, 0.3, COMPONENTS).repeat_interleave(
                self.dim
            )

    def forward(self, numbers: Tensor, indicators: Tensor, context: Sequence[Tensor | float] = (0, 0, 0)) -> Tensor:
        """(copies, ..., 2): the log density of the numbers, and the log probability of the codes.

        The `context` adds to the hidden layer, to the whitened numbers and to the codes' logits.
        """
        white, log_det = self._whitened(numbers)
        white = white + context[1]
        values, indicators = tamed(white), indicators.expand(*white.shape[:-1], -1)
        outputs = self.last(functional.silu(self.first(torch.cat([values, indicators], -1)) + context[0])).float()
        of_numbers, logits = outputs.split([3 * COMPONENTS * self.dim, sum(self.classes)], -1)

        means, log_scales, weights = of_numbers.unflatten(-1, (3, COMPONENTS, self.dim)).unbind(-3)
        log_scales = log_scales.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        squares = ((values.unsqueeze(-2) - means) * (-log_scales).exp()).square()
        mixture = (weights - log_scales - squares / 2).logsumexp(-2) - weights.logsumexp(-2)
        density = (mixture - (white / TAIL).square().log1p() / 2).sum(-1) + log_det

        logits = logits + context[2]
        probability = (logits * indicators).sum(-1)
        for column in logits.split(self.classes, -1) if self.classes else ():
            probability = probability - column.logsumexp(-1)
        return torch.stack([density, probability], -1)

    def entropy_at_start(self) -> Tensor:
        """(copies,) nats, of the Gaussian and the even classes with which it begins."""
        log_det = self.start.diagonal(dim1=1, dim2=2).log().sum(1)
        return self.dim * math.log(2 * math.pi * math.e) / 2 - log_det + sum(map(math.log, self.classes))

    def _whitened(self, numbers: Tensor) -> tuple[Tensor, Tensor | float]:
        """By start · L · U: any matrix, with a determinant for free, which here includes the Gaussian's constant."""
        if self.mixing is None:
            return numbers, 0.0
        with torch.autocast(numbers.device.type, enabled=False):
            diagonal = self.mixing.diagonal(dim1=1, dim2=2)
            upper = self.mixing.triu(1) + diagonal.exp().diag_embed()
            white = numbers.flatten(1, -2) @ (self.start @ (upper + self.mixing.tril(-1) @ upper))
        log_det = (diagonal + self.start.diagonal(dim1=1, dim2=2).log() - math.log(2 * math.pi) / 2).sum(1)
        return white.unflatten(1, numbers.shape[1:-1]), log_det.view(-1, *[1] * (numbers.dim() - 2))


class DensityNetwork(nn.Module):
    """x holds `features` values and then the regression's prediction. y holds v and then the codes' indicators."""

    def __init__(
        self, features: int, classes: Sequence[int], whitenings: Sequence[Tensor], hidden: Sequence[int]
    ) -> None:
        """`whitenings` are those of the regression's error, and of the target alone."""
        super().__init__()
        copies, dim = whitenings[0].shape[:2]
        self.features, self.dim, self.width = features, dim, hidden[-1]
        self.encoder = MLP(features, hidden, self.width + dim, copies)
        _zeroed(self.encoder[-1])
        self.direct = _zeroed(Linear(features, dim + sum(classes), copies, bias=False))
        self.given, self.alone = (Autoregressive(whitening, classes, self.width) for whitening in whitenings)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """(copies, n): by how many nats both densities together are likelier than `alone` was at its start."""
        return (self.conditional(x, y) + self.marginal(y)).sum(-1) + 2 * self.alone.entropy_at_start()[:, None]

    def conditional(self, x: Tensor, y: Tensor) -> Tensor:
        """ln q(y | x) of the numbers and of the codes, (copies, ..., 2). x and y broadcast against each other."""
        features, prediction = x.split([self.features, self.dim], -1)
        hidden, shift = self.encoder(features).float().split([self.width, self.dim], -1)
        direct = self.direct(features).float()
        context = hidden, shift + direct[..., : self.dim], direct[..., self.dim :]
        return self.given(y[..., : self.dim] - prediction, y[..., self.dim :], context)

    def marginal(self, y: Tensor) -> Tensor:
        return self.alone(y[..., : self.dim], y[..., self.dim :])


def _zeroed(layer: Any) -> Any:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
