"""Layers that hold several independent copies of their weights, so that all folds train as one model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class Linear(nn.Module):
    """y = xW + b, from (copies, ..., in) to (copies, ..., out), or without the first axis if `copies` is None."""

    def __init__(self, in_features: int, out_features: int, copies: int | None = None, bias: bool = True) -> None:
        super().__init__()
        self.in_features, self.out_features, self.copies = in_features, out_features, copies
        leading = () if copies is None else (copies,)
        limit = 1 / math.sqrt(max(in_features, 1))  # as torch.nn.Linear starts
        self.weight = nn.Parameter(torch.empty(*leading, in_features, out_features).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.empty(*leading, out_features).uniform_(-limit, limit)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.copies is None:
            if x.dim() == 2 and self.bias is not None:  # spares both passes two transposes
                return torch.addmm(self.bias, x, self.weight)
            return x @ self.weight if self.bias is None else nn.functional.linear(x, self.weight.T, self.bias)
        if x.dim() > 3:
            return self.forward(x.flatten(1, -2)).unflatten(1, x.shape[1:-1])
        if self.bias is None:
            return torch.bmm(x, self.weight)
        return torch.baddbmm(self.bias.unsqueeze(1), x, self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, copies={self.copies}"


class MLP(nn.Sequential):
    """`Linear` layers with SiLU between them. `mlp[-1]` is the output layer."""

    def __init__(self, in_features: int, hidden: Sequence[int], out_features: int, copies: int | None = None) -> None:
        layers: list[nn.Module] = []
        for before, after in pairwise([in_features, *hidden, out_features]):
            layers += [Linear(before, after, copies), nn.SiLU()]
        super().__init__(*layers[:-1])
        self.out_features = out_features


class PerCopy(nn.Module):
    """Applies the k-th module to the k-th slice of each argument: (K, B, ...) -> (K, B, D)."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(modules)

    def forward(self, *inputs: Tensor | None) -> Tensor:
        slices = [[None] * len(self.members) if tensor is None else tensor.unbind() for tensor in inputs]
        return torch.stack([member(*own) for member, *own in zip(self.members, *slices, strict=True)])


def tensors_of_copy(module: nn.Module, copy: int) -> Iterator[Tensor]:
    """Views of the weights and buffers that belong to one fold."""
    if isinstance(module, PerCopy):
        yield from (*module.members[copy].parameters(), *module.members[copy].buffers())
        return
    for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
        yield tensor[copy]
    for child in module.children():
        yield from tensors_of_copy(child, copy)
