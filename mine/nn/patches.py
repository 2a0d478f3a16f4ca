"""The default encoders of images and sequences: patches, convolutions and GeM, beside a linear path.

    f(x) = W norm(GeM(convolutions(patches of x))) + V x̄

x̄ is the image itself, or the sequence's mean. The linear path learns quickly what a linear model would find, and leaves
the rest to the convolutions. No batch statistics are used, so a row's embedding depends on that row alone.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mine.nn.encoders import he_initialised
from mine.nn.pooling import GridGeM

IMAGE_SIDE, MAX_IMAGE_STRIDE = 8, 4  # sides are strided down towards this length, by at most this much at once
SEQUENCE_LENGTH, MAX_SEQUENCE_STRIDE = 64, 8  # likewise
LINEAR_SIDE = 32  # a larger image is averaged down to this for the linear path
IMAGE_GAINS, SEQUENCE_GAINS = (4.0, 2.0), (1.0, 4.0)  # how fast the pooled path and the linear one learn
FEATURE_NOISE = 1.7  # times the input's noise: the noise on features, which acts as dropout
RADIUS = 3.5  # of normalised outputs


class PatchImageEncoder(nn.Module):
    """(B, C, H, W) of about unit scale -> (B, out_features).

    Args:
        shape: (C, H, W).
        widths: the channels of the patches' embedding, then of each 3×3 convolution.
        p, per_channel: GeM's first exponent, and whether each channel has its own.
        cells: GeM pools each of cells × cells parts, which keeps where a feature is, and the whole, which does not.
        noise: the standard deviation of the noise on the input in training.
        is_normalised: whether outputs lie on a sphere. Two such encoders need not learn how rare each row is.
    """

    def __init__(
        self,
        shape: Sequence[int],
        out_features: int,
        widths: Sequence[int],
        p: float = 3.0,
        per_channel: bool = False,
        cells: int = 2,
        noise: float = 0.0,
        is_normalised: bool = False,
    ) -> None:
        super().__init__()
        channels, *sides = shape
        self.noise, self.linear_sides = noise, (min(sides[0], LINEAR_SIDE), min(sides[1], LINEAR_SIDE))
        strides = [_stride(side, IMAGE_SIDE, MAX_IMAGE_STRIDE) for side in sides]
        self.patches = _Patches(channels, widths[0], strides, [1, 1])
        sides = _strided(sides, strides)
        self.register_buffer("coordinates", _coordinates(sides), persistent=False)
        self.convolutions = nn.ModuleList()
        for depth in range(1, len(widths)):
            # The last is the widest, so it gets fewer positions.
            strides = [_stride(side, IMAGE_SIDE // 2 if depth == len(widths) - 1 else IMAGE_SIDE, 2) for side in sides]
            layer = nn.Conv2d(widths[depth - 1], widths[depth], 3, (strides[0], strides[1]), 1)
            self.convolutions.append(he_initialised(layer))
            sides = _strided(sides, strides)
        self.pooling = GridGeM(p, widths[-1] if per_channel else None)
        self.cell = [math.ceil(side / cells) for side in sides]
        pooled = widths[-1] * (math.prod(_strided(sides, self.cell)) + 1)
        linear = channels * math.prod(self.linear_sides)
        self.output = _Output(pooled, linear, out_features, IMAGE_GAINS, noise, is_normalised)

    def forward(self, images: Tensor) -> Tensor:
        if self.training and self.noise:
            images = torch.add(images, torch.randn_like(images), alpha=self.noise)
        maps = self.patches(images, self.coordinates)
        for layer in self.convolutions:
            maps = layer(maps.relu())
        by_cell = self.pooling.by_cell(maps, self.cell)
        whole = self.pooling.by_cell(by_cell, by_cell.shape[2:])
        if images.shape[2:] != self.linear_sides:
            images = functional.adaptive_avg_pool2d(images, self.linear_sides)
        return self.output(torch.cat([by_cell.flatten(1), whole.flatten(1)], 1), images.flatten(1))


class PatchSequenceEncoder(nn.Module):
    """(B, C, L) of about unit scale -> (B, out_features). The arguments are those of `PatchImageEncoder`.

    `shape` is (C, L), and L only sets the strides: any length is taken. GeM pools the whole sequence.
    """

    def __init__(
        self,
        shape: Sequence[int],
        out_features: int,
        widths: Sequence[int],
        p: float = 3.0,
        per_channel: bool = False,
        noise: float = 0.0,
        is_normalised: bool = False,
    ) -> None:
        super().__init__()
        channels, length = shape
        self.noise, stride = noise, _stride(length, SEQUENCE_LENGTH, MAX_SEQUENCE_STRIDE)
        self.patches = _Patches(channels, widths[0], [1, stride], [0, -(-stride // 2)])
        self.convolutions, self.strides = nn.ModuleList(), list[int]()
        for depth in range(1, len(widths)):
            length = math.ceil(length / stride)
            stride = _stride(length, SEQUENCE_LENGTH, MAX_SEQUENCE_STRIDE // 2)
            self.strides.append(stride)
            # A layer sees further by its stride or, failing that, by dilation.
            reach, dilation = (stride, 1) if stride > 1 else (1, 2 ** (depth - 1))
            sizes = (1, 2 * reach + 1), (1, stride), (0, reach * dilation), (1, dilation)
            self.convolutions.append(he_initialised(nn.Conv2d(widths[depth - 1], widths[depth], *sizes)))
        self.pooling = GridGeM(p, widths[-1] if per_channel else None)
        self.output = _Output(widths[-1], channels, out_features, SEQUENCE_GAINS, noise, is_normalised)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`mask` is (B, L), and False on the padding, which is zeros after the end. Its length changes nothing."""
        x, real = x.unsqueeze(2), mask.to(x.dtype)[:, None, None]  # as images of one row, whose layout is the faster
        length = real.sum(-1, keepdim=True).clamp(min=1)
        mean = x.sum(-1, keepdim=True) / length
        if self.training and self.noise:  # the mean gets its own, since that on the steps would average out
            x = torch.addcmul(x, torch.randn_like(x), real, value=self.noise)
            mean = torch.add(mean, torch.randn_like(mean), alpha=FEATURE_NOISE * self.noise)
        real = real[..., :: self.patches.strides[1]]
        position = (2 * real.cumsum(-1) - 1) / real.sum(-1, keepdim=True).clamp(min=1) - 1
        maps = self.patches(x, torch.stack([position, (length.log() / 4).expand_as(position)], -1).squeeze(1))
        for layer, stride in zip(self.convolutions, self.strides, strict=True):
            maps, real = layer(maps.relu() * real), real[..., ::stride]
        pooled = self.pooling.by_cell(maps * real, maps.shape[2:]).flatten(1)
        share = real.mean(-1).clamp(min=1 / real.shape[-1]).flatten(1)  # the padding was pooled as zeros
        return self.output(pooled / share ** (1 / self.pooling.p), mean.flatten(1))


class _Patches(nn.Module):
    """Embeds each patch and its two coordinates: (B, C, H, W) -> (B, width, ⌈H / stride⌉, ⌈W / stride⌉).

    It is a strided convolution, as one matrix product, which on few channels is twice as fast. Patches overlap by
    `margins` on each side, unless one position has enough channels to fill the embedding.
    """

    def __init__(self, channels: int, width: int, strides: Sequence[int], margins: Sequence[int]) -> None:
        super().__init__()
        self.strides, self.margins = strides, margins if channels < width else [0, 0]
        self.sizes = [stride + 2 * margin for stride, margin in zip(strides, self.margins, strict=True)]
        self.values = Scaled(channels * math.prod(self.sizes), width, 6.0, math.sqrt(2))
        self.place = nn.Linear(2, width)
        with torch.no_grad():
            self.place.weight.mul_(0.3)
            self.place.bias.zero_()

    def forward(self, x: Tensor, coordinates: Tensor) -> Tensor:
        (top, left), (height, width) = self.margins, x.shape[2:]
        padding = left, left + -width % self.strides[1], top, top + -height % self.strides[0]
        x = functional.pad(x, padding) if any(padding) else x
        patches = x.unfold(2, self.sizes[0], self.strides[0]).unfold(3, self.sizes[1], self.strides[1])
        return (self.values(patches.movedim(1, 3).flatten(3)) + self.place(coordinates)).movedim(3, 1)


class _Output(nn.Module):
    """The sum of both paths."""

    def __init__(
        self, pooled: int, linear: int, out_features: int, gains: Sequence[float], noise: float, is_normalised: bool
    ) -> None:
        super().__init__()
        self.noise, self.is_normalised = FEATURE_NOISE * noise, is_normalised
        self.pooled = Scaled(pooled, out_features, gains[0], 0.3)
        self.linear = Scaled(linear, out_features, gains[1], 0.1)
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, pooled: Tensor, linear: Tensor) -> Tensor:
        pooled = functional.layer_norm(pooled, pooled.shape[1:])
        if self.training and self.noise:
            pooled = torch.addcmul(pooled, pooled, torch.randn_like(pooled), value=self.noise)
        output = self.pooled(pooled) + self.linear(linear) + self.bias
        return RADIUS * functional.normalize(output, dim=1) if self.is_normalised else output


class Scaled(nn.Module):
    """y = gain xW / √in, at first of about `spread` times x's size.

    Adam moves every weight alike, so without the divisor a layer would lurch the more, the more inputs it has.
    """

    def __init__(self, in_features: int, out_features: int, gain: float, spread: float) -> None:
        super().__init__()
        self.scale = gain / math.sqrt(in_features)
        self.weight = nn.Parameter(torch.randn(out_features, in_features) * spread / gain)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight * self.scale)


def _stride(side: int, target: int, most: int) -> int:
    return min(math.ceil(side / target), most)


def _strided(sides: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [math.ceil(side / stride) for side, stride in zip(sides, strides, strict=True)]


def _coordinates(sides: Sequence[int]) -> Tensor:
    """(H, W, 2), from -1 to 1."""
    return torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, side) for side in sides), indexing="ij"), -1)
