"""Encoders from labels, images and sequences to vectors of `out_features`. Plain vectors take an `MLP`.

None uses batch statistics, so a row's embedding depends on that row alone and weights can be averaged.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mine.nn.pooling import GeM


class LabelEncoder(nn.Module):
    """One learned vector a class: whole numbers (B,) in [0, classes) -> (B, out_features)."""

    def __init__(self, classes: int, out_features: int) -> None:
        super().__init__()
        self.out_features = out_features
        self.weight = nn.Parameter(torch.randn(classes, out_features) / out_features**0.5)

    def forward(self, labels: Tensor) -> Tensor:
        return functional.embedding(labels.long(), self.weight)


class ImageEncoder(nn.Module):
    """3×3 convolutions, GeM and a linear layer: (B, C, H, W) of about unit scale -> (B, out_features).

    GeM forgets where a feature was, so two channels of coordinates join the image. Each convolution
    halves the sides that are still long.
    """

    def __init__(
        self,
        channels: int,
        out_features: int,
        widths: Sequence[int] = (16, 32, 64),
        p: float = 3.0,
        per_channel: bool = False,
    ) -> None:
        super().__init__()
        self.out_features = out_features
        self.convolutions = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise([channels + 2, *widths]))
        self.pooling = GeM(p, widths[-1] if per_channel else None)
        self.output = nn.Linear(widths[-1], out_features)
        _keep_variance(self.convolutions)

    def forward(self, images: Tensor) -> Tensor:
        maps = _with_coordinates(images).contiguous(memory_format=torch.channels_last)  # the faster layout
        for depth, layer in enumerate(self.convolutions):
            stride = [2 if side > (2 if depth else 16) else 1 for side in maps.shape[2:]]
            maps = functional.conv2d(maps, layer.weight, layer.bias, stride, padding=1).relu()
        return self.output(self.pooling(maps))


class SequenceEncoder(nn.Module):
    """Dilated 1-d convolutions, GeM and a linear layer: (B, C, L) of about unit scale -> (B, out_features).

    A channel of positions joins the sequence, so order and length survive the pooling.
    """

    def __init__(
        self,
        channels: int,
        out_features: int,
        widths: Sequence[int] = (16, 32, 64),
        p: float = 3.0,
        per_channel: bool = False,
    ) -> None:
        super().__init__()
        self.out_features = out_features
        self.convolutions = nn.ModuleList(
            nn.Conv1d(a, b, 3, padding=2**depth, dilation=2**depth)
            for depth, (a, b) in enumerate(pairwise([channels + 1, *widths]))
        )
        self.pooling = GeM(p, widths[-1] if per_channel else None)
        self.output = nn.Linear(widths[-1], out_features)
        _keep_variance(self.convolutions)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is (B, L), and False on padding. Padding at either end, of any value, changes nothing."""
        real = torch.ones_like(x[:, :1], dtype=torch.bool) if mask is None else mask.bool().unsqueeze(1)
        maps = torch.cat([x, (real.cumsum(-1).log1p() / 4).to(x.dtype)], 1)
        for layer in self.convolutions:
            maps = layer(maps if mask is None else maps.where(real, 0.0)).relu()
        return self.output(self.pooling(maps, mask))


def _with_coordinates(images: Tensor) -> Tensor:
    axes = [torch.linspace(-1, 1, side, dtype=images.dtype, device=images.device) for side in images.shape[2:]]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"))
    return torch.cat([images, grid.expand(len(images), -1, -1, -1)], 1)


def _keep_variance(convolutions: nn.ModuleList) -> None:
    """He's initialisation. Torch's default shrinks the signal at each layer, with no norm here to restore it."""
    for layer in convolutions:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
