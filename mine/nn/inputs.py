"""The inputs of `MILoss` and `MINE`: what each must look like, and the critic that reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.critics import Critic, JointCritic, PairCritic, SeparableCritic
from mine.nn.encoders import LabelEncoder
from mine.nn.layers import MLP, Linear
from mine.nn.pooling import GeM

Kind = Literal["vector", "label", "map"]
Values = Tensor | tuple[Tensor, ...]  # a map may come with its padding mask


class MapEncoder(nn.Module):
    """(B, C, *spatial) -> (B, out_features). A layer at each position lets signed features through GeM."""

    def __init__(self, channels: int, out_features: int) -> None:
        super().__init__()
        self.local = Linear(channels, out_features)
        self.pooling = GeM()

    def forward(self, maps: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            maps = maps.where(mask.bool().unsqueeze(1), 0.0)  # NaN padding would reach the weights' gradient
        return self.pooling(self.local(maps.movedim(1, -1)).relu().movedim(-1, 1), mask)


class _Chain(nn.Module):
    """As `nn.Sequential`, but the first module may take a mask too."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, *values: Tensor) -> Tensor:
        return self.head(self.encoder(*values))


@dataclass(frozen=True)
class CriticInput:
    """`size` counts a vector's features, a label's classes or a map's channels. With None, any shape passes."""

    name: str
    size: int | None
    kind: Kind

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            also = " MILoss also takes x_kind='positions'."
            raise InputError(f"{self.name}_kind must be one of {', '.join(get_args(Kind))}, not {self.kind!r}.{also}")
        if self.size is not None and not (isinstance(self.size, Integral) and self.size > 0):
            raise InputError(f"{self.name}_dim must be a whole number above 0, not {self.size!r}.")

    def vectors(self, width: int) -> tuple[nn.Module, int]:
        """A module that turns this side into vectors, and their size."""
        if self.size is None:
            raise InputError(f"{self.name}_dim can be None only with a critic of your own.")
        if self.kind == "vector":
            return nn.Identity(), self.size
        return (LabelEncoder if self.kind == "label" else MapEncoder)(self.size, width), width

    def tower(self, hidden: Sequence[int]) -> nn.Module:
        """This side's half of a separable critic. The last of `hidden` is the size of the embedding."""
        if self.kind == "label":
            return self.vectors(hidden[-1])[0]
        encoder, features = self.vectors(hidden[0])
        return _Chain(encoder, MLP(features, hidden[:-1], hidden[-1]))

    def read(self, values: Values, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Checks the shapes, and returns the arguments of this side's encoder, with numbers in `dtype`."""
        first, *rest = values if isinstance(values, tuple) else (values,)
        if not isinstance(first, Tensor):
            raise InputError(f"{self.name} must be a tensor, not {type(first).__name__}. Use torch.as_tensor.")
        if self.size is None:
            return first.to(dtype) if first.is_floating_point() else first, *rest
        self._check_padding(first, rest)
        if self.kind == "label":
            return (self._labels(first),)
        if self.kind == "vector" and self.size == 1 and first.dim() == 1:
            first = first.unsqueeze(1)
        if first.dim() < 2 or (first.dim() == 2) != (self.kind == "vector") or first.shape[1] != self.size:
            raise self._wrong_shape(first)
        return first.to(dtype), *rest

    def check_classes(self, labels: Tensor) -> None:
        """Only where it is free: elsewhere it would stall the device or break the compiled graph."""
        if self.kind != "label" or self.size is None or not labels.is_cpu or torch.compiler.is_compiling():
            return
        if labels.min() < 0 or labels.max() >= self.size:
            raise InputError(
                f"{self.name} must hold classes from 0 to {self.size - 1}, but runs from {labels.min()} to "
                f"{labels.max()}. Raise {self.name}_dim, or leave out unlabelled rows with mask=."
            )

    def _labels(self, values: Tensor) -> Tensor:
        if values.dim() == 0 or values.shape[1:] not in ((), (1,)):
            raise self._wrong_shape(values)
        if values.is_floating_point():
            raise InputError(f"{self.name} must hold classes as integers, not {values.dtype}. Use .long().")
        return values.flatten().long()

    def _check_padding(self, values: Tensor, rest: Sequence[Tensor]) -> None:
        expected = (*values.shape[:1], *values.shape[2:])
        if rest and self.kind != "map":
            raise InputError(f"{self.name} must be one tensor. A padding mask needs {self.name}_kind='map'.")
        if rest and (len(rest) > 1 or rest[0].shape != expected):
            raise InputError(f"{self.name} must be (maps, padding mask), with a mask of shape {expected}.")

    def _wrong_shape(self, values: Tensor) -> InputError:
        shapes = {"vector": f"(batch, {self.size})", "label": "(batch,)", "map": f"(batch, {self.size}, *spatial)"}
        return InputError(
            f"{self.name} must have shape {shapes[self.kind]}, not {tuple(values.shape)}. Reshape it, or change "
            f"{self.name}_dim or {self.name}_kind ('vector', 'label', or 'map' for feature maps and sequences)."
        )


def make_critic(
    critic: str | nn.Module,
    x: CriticInput,
    y: CriticInput,
    hidden: Sequence[int],
    negatives: int | None,
    linear_y: bool = False,
) -> nn.Module:
    """The critic that a user's arguments ask for, once they are checked. `linear_y` applies to a separable one."""
    if negatives is not None and not (isinstance(negatives, int) and negatives > 0):
        raise InputError(f"negatives must be a whole number above 0, or None for all pairs, not {negatives!r}.")
    if isinstance(critic, nn.Module):
        return critic if isinstance(critic, Critic) else PairCritic(critic)
    if critic not in ("separable", "joint"):
        raise InputError(f"critic must be 'separable', 'joint' or a torch.nn.Module, not {critic!r}.")
    if not (isinstance(hidden, Sequence) and hidden and min(hidden) > 0):
        raise InputError(f"hidden must list one or more widths above 0, such as (64, 32), not {hidden!r}.")
    if critic == "separable":
        return SeparableCritic(x.tower(hidden), y.tower(hidden[-1:] if linear_y else hidden))
    (x_encoder, x_features), (y_encoder, y_features) = x.vectors(hidden[0]), y.vectors(hidden[0])
    return JointCritic(x_encoder, y_encoder, x_features, y_features, hidden)
