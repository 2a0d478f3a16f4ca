"""Does every tensor that receives a gradient also get updated?"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health import graph
from mine.health.findings import Finding, listed
from mine.health.ignore import Ignore, how_to_ignore
from mine.health.locate import attribute_name, clean, parameters_of, tensors_in
from mine.health.suspects import Suspects


@dataclass
class Stray:
    """A tensor that gets a gradient and that no optimizer holds. `name` is None unless it is a registered parameter."""

    tensor: Tensor
    name: str | None
    first_value: tuple[float, float]


class LeafAudit:
    """Compares the leaves of the loss's graph with the model's parameters and the optimizers'.

    Attributes:
        offsets: the ids of the leaves that are added to something just as they are, like a bias.
    """

    def __init__(self, model: nn.Module, ignore: Ignore) -> None:
        self.model, self.ignore = model, ignore
        self.suspects: Suspects[Stray] = Suspects()
        self.offsets: set[int] = set()
        self._leaves: dict[int, Tensor] = {}
        self._inputs: dict[int, Tensor] = {}
        self._met: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._in_backward = False
        self._hooks: list[Any] = []

    def see_inputs(self, batch: Any) -> None:
        inputs = [tensor for tensor in tensors_in(batch) if tensor.requires_grad]
        self._inputs |= {id(tensor): tensor for tensor in inputs} | graph.leaves(tensor.grad_fn for tensor in inputs)

    def begin(self) -> None:
        self._hooks = [
            case.evidence.tensor.register_hook(partial(self._on_gradient, key))
            for key, case in self.suspects.open.items()
            if not isinstance(case.evidence.tensor, nn.Parameter) and case.evidence.tensor.requires_grad
        ]

    def before_backward(self, loss: Tensor) -> None:
        self._in_backward = True
        for node in graph.walk([loss.grad_fn]):
            if (leaf := getattr(node, "variable", None)) is not None:
                self._leaves[id(leaf)] = leaf
            elif node.name() in ("AddBackward0", "SubBackward0"):
                added = (getattr(child, "variable", None) for child, _ in node.next_functions)
                self.offsets.update(id(leaf) for leaf in added if leaf is not None)

    def after_backward(self) -> None:
        self._in_backward = False

    def cancel(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._leaves, self._inputs, self._hooks = {}, {}, []

    def end(self, optimizers: Sequence[Optimizer]) -> None:
        held = {id(p) for optimizer in optimizers for p in parameters_of(optimizer)}
        registered = {id(parameter): (name, parameter) for name, parameter in self.model.named_parameters()}
        for key, (name, parameter) in registered.items():
            if key in held or not parameter.requires_grad:
                self.suspects.clear(key)
            elif key in self._leaves or parameter.grad is not None:  # re-entrant checkpointing hides leaves
                self._suspect(key, parameter, clean(name))
        for key in self._leaves.keys() - held - registered.keys() - self._inputs.keys():
            leaf = self._leaves[key]
            # A new leaf in each batch is an input, such as a gradient penalty's. A new Parameter is a layer.
            if key in self._met:
                self._suspect(key, leaf, None)
            elif isinstance(leaf, nn.Parameter):
                self._suspect(tuple(leaf.shape), leaf, None)
            self._met[key] = leaf
        self.cancel()

    def _suspect(self, key: Hashable, tensor: Tensor, name: str | None) -> None:
        self.suspects.suspect(key, lambda: Stray(tensor, name, _fingerprint(tensor)))

    def _on_gradient(self, key: Hashable, _: Tensor) -> None:
        if not self._in_backward:  # the model differentiates by it, as by the grid of a differential equation
            self.suspects.clear(key, for_good=True)

    def verdicts(self, patience: int) -> list[Finding]:
        # A tensor that has moved is being updated by hand.
        stuck = [stray for stray in self.suspects.verdicts(patience) if _fingerprint(stray.tensor) == stray.first_value]
        forgotten = [stray.name for stray in stuck if stray.name is not None and stray.name not in self.ignore]
        unregistered = sorted({self._describe(stray.tensor) for stray in stuck if stray.name is None})
        findings = [_unregistered(unregistered)] if unregistered else []
        return findings + ([_not_in_optimizer(forgotten, self.model)] if forgotten else [])

    def _describe(self, tensor: Tensor) -> str:
        return attribute_name(self.model, tensor) or f"a tensor of shape {tuple(tensor.shape)}"


@torch.no_grad()
def _fingerprint(tensor: Tensor) -> tuple[float, float]:
    values = tensor.abs() if tensor.is_complex() else tensor.float()
    return values.nansum().item(), values.square().nansum().item()


def _unregistered(names: list[str]) -> Finding:
    return Finding(
        "unregistered_parameter",
        names[0],
        f"{listed(names)} gets a gradient but is not a registered nn.Parameter, so it keeps its first value. The "
        "usual causes are requires_grad=True on a plain tensor, .to() or arithmetic after nn.Parameter(...), layers "
        "in a Python list, and layers made in forward. In __init__, assign nn.Parameter(...) itself, or use "
        "nn.ModuleList. If it should stay fixed, call .requires_grad_(False).",
    )


def _not_in_optimizer(names: list[str], model: nn.Module) -> Finding:
    return Finding(
        "not_in_optimizer",
        names[0],
        f"{listed(names)} gets a gradient but is in no optimizer, so it never changes. It was left out when "
        "the optimizer was made (in Lightning, in configure_optimizers), or made or replaced after that. Give it to an "
        "optimizer or, if it should stay fixed, call .requires_grad_(False). " + how_to_ignore(names, model),
    )
