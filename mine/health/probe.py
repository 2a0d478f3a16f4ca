"""Calls a function under test on copies of its inputs, and takes its gradients."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mine.health.locate import tensors_in

EVERY_ELEMENT_UP_TO = 64
RANDOM_DIRECTIONS = 12


@dataclass(frozen=True)
class Probe:
    """`call(*inputs)`, to be differentiated by the inputs at the positions `wrt`."""

    call: Callable[..., Any]
    inputs: Sequence[Any]
    wrt: Sequence[int]

    def cast(self, dtype: torch.dtype, only: int | None = None) -> "Probe":
        chosen = [is_real(x) and only in (None, index) for index, x in enumerate(self.inputs)]
        inputs = [x.to(dtype) if change else x for x, change in zip(self.inputs, chosen, strict=True)]
        return Probe(self.call, inputs, self.wrt)

    def copies(self) -> tuple[list[Tensor], list[Any]]:
        """New leaves, and the arguments made from them. Those are not leaves, so the call may work in place."""
        leaves = {index: self.inputs[index].detach().clone().requires_grad_() for index in self.wrt}
        arguments = [
            leaves.get(index, x.detach()).clone() if isinstance(x, Tensor) else x for index, x in enumerate(self.inputs)
        ]
        return list(leaves.values()), arguments

    def outputs(self, arguments: Sequence[Any]) -> list[Tensor]:
        """Each call starts from the same random state and, for a module, the same buffers."""
        call = copy.deepcopy(self.call) if isinstance(self.call, nn.Module) else self.call
        devices = list({x.device for x in tensors_in(arguments) if x.is_cuda})
        with torch.random.fork_rng(devices):
            return [torch.view_as_real(y) if y.is_complex() else y for y in tensors_in(call(*arguments))]

    def gradients(
        self, weights: dict[int, Tensor], autocast: torch.dtype | None = None
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        """The outputs in `weights`, and the gradient of Σ weights[j] · output[j] by each input in `wrt`."""
        leaves, arguments = self.copies()
        device = next((x.device for x in tensors_in(arguments) if not x.is_cpu), leaves[0].device)
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            outputs = self.outputs(arguments)
        live = [j for j in weights if outputs[j].requires_grad]
        incoming = [weights[j].to(outputs[j], copy=True) for j in live]
        found = torch.autograd.grad([outputs[j] for j in live], leaves, incoming, allow_unused=True) if live else None
        return [outputs[j].detach() for j in weights], list(found or [None] * len(leaves))

    @torch.no_grad()
    def moved(self, index: int, offset: Tensor) -> list[Tensor]:
        """The outputs, with `offset` added to one input."""
        arguments = self.copies()[1]
        arguments[index] += offset
        return self.outputs(arguments)


def is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def noise_like(shape: Sequence[int], device: torch.device, seed: int) -> Tensor:
    """Signs and sizes at random but never near 0, in steps of 1/64, which bf16 holds exactly."""
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(32, 96, tuple(shape), generator=generator, dtype=torch.float64) / 64
    return (sizes * (2 * torch.randint(2, tuple(shape), generator=generator) - 1)).to(device)


def directions_for(x: Tensor) -> Tensor:
    """(D, *x.shape): each element alone, or a few random directions if there are many. Sized like the elements."""
    sizes = x.detach().double().abs().nan_to_num(0, 0)
    sizes = sizes.clamp(min=0.01 * (sizes.mean().item() or 1))
    if x.numel() <= EVERY_ELEMENT_UP_TO:
        return torch.eye(x.numel(), dtype=torch.float64, device=x.device).reshape(-1, *x.shape) * sizes
    return noise_like((RANDOM_DIRECTIONS, *x.shape), x.device, seed=2**20) * sizes


def relative_error(found: Tensor, expected: Tensor, floor: float = 0.0) -> float:
    """‖found - expected‖ over the larger norm, or over `floor` if that is larger. Infinite if either is not finite."""
    found, expected = found.double(), expected.double()
    size = max(found.norm().item(), expected.norm().item(), floor)
    error = (found - expected).norm().item() / (size or 1)
    return error if math.isfinite(error) else math.inf
