"""Encoders from labels, images and sequences to vectors of `out_features`. Plain vectors take an `MLP`.

An estimate uses those of nn/patches.py for images and sequences. Stored critics hold these, so they must not change.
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
        self.convolutions = nn.ModuleList(
            he_initialised(_HalvingConv2d(a, b, longest=2 if depth else 16))
            for depth, (a, b) in enumerate(pairwise([channels + 2, *widths]))
        )
        self.pooling = GeM(p, widths[-1] if per_channel else None)
        self.output = nn.Linear(widths[-1], out_features)

    def forward(self, images: Tensor) -> Tensor:
        maps = _with_coordinates(images).contiguous(memory_format=torch.channels_last)  # the faster layout
        for layer in self.convolutions:
            maps = layer(maps).relu()
        return self.output(self.pooling(maps))


class SequenceEncoder(nn.Module):
    """Dilated 1-d convolutions, GeM and a linear layer: (B, C, L) of about unit scale -> (B, out_features).

    Two channels join the sequence, of position and of length, so that both survive the pooling.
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
            he_initialised(nn.Conv1d(a, b, 3, padding=2**depth, dilation=2**depth))
            for depth, (a, b) in enumerate(pairwise([channels + 2, *widths]))
        )
        self.pooling = GeM(p, widths[-1] if per_channel else None)
        self.output = nn.Linear(widths[-1], out_features)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is (B, L), and False on padding. Padding at either end, of any value, changes nothing."""
        real = torch.ones_like(x[:, :1], dtype=torch.bool) if mask is None else mask.bool().unsqueeze(1)
        length = real.sum(-1, keepdim=True).clamp(min=1).expand_as(real)
        position = (2 * real.cumsum(-1) - 1) / length - 1  # from -1 to 1, as an image's coordinates
        maps = torch.cat([x, position.to(x.dtype), (length.log() / 4).to(x.dtype)], 1)
        for layer in self.convolutions:
            maps = layer(maps if mask is None else maps.where(real, 0.0)).relu()
        return self.output(self.pooling(maps, mask))


def _with_coordinates(images: Tensor) -> Tensor:
    axes = [torch.linspace(-1, 1, side, dtype=images.dtype, device=images.device) for side in images.shape[2:]]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"))
    return torch.cat([images, grid.expand(len(images), -1, -1, -1)], 1)


def he_initialised(layer: nn.Conv1d | nn.Conv2d) -> nn.Module:
    """Torch's default shrinks the signal at each layer, and there is no norm here to restore it."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class _HalvingConv2d(nn.Conv2d):
    """A 3×3 convolution that halves each side longer than `longest`."""

    def __init__(self, before: int, after: int, longest: int) -> None:
        super().__init__(before, after, 3, padding=1)
        self.longest = longest

    def forward(self, maps: Tensor) -> Tensor:
        stride = [2 if side > self.longest else 1 for side in maps.shape[2:]]
        return functional.conv2d(maps, self.weight, self.bias, stride, self.padding)
