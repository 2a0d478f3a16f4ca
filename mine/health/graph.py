"""Reading the autograd graph, and seeing custom Functions as they are applied."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction
from torch.autograd.graph import Node

from mine.health.locate import tensors_in

Listener = Callable[[type, Any], None]
_listeners: list[Listener] = []


def walk(roots: Iterable[Node | None]) -> Iterator[Node]:
    """Every node that a backward from `roots` can reach, once each."""
    stack = [root for root in roots if root is not None]
    seen = set(stack)
    while stack:
        node = stack.pop()
        yield node
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                stack.append(child)


def leaves(roots: Iterable[Node | None]) -> dict[int, Tensor]:
    """The tensors whose `.grad` a backward from `roots` fills, by their ids."""
    return {id(node.variable): node.variable for node in walk(roots) if hasattr(node, "variable")}


def node_of(function: type, output: Any) -> Node | None:
    """The node that applying `function` added to the graph, if it added one."""
    nodes = (tensor.grad_fn for tensor in tensors_in(output))
    return next((node for node in nodes if getattr(node, "_forward_cls", None) is function), None)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def listen(listener: Listener) -> None:
    """Call `listener(function, output)` after every `Function.apply`, until `unlisten`.

    A detached output leaves no trace in the loss's graph, so the call itself has to be seen.
    `Function.apply` ends in `super().apply`, and standing in there catches `alias = F.apply` too.
    The profiler could see the same, but it is slow to start, prints, and clashes with the user's own.
    """
    if not _listeners:
        _SingleLevelFunction.apply = classmethod(_apply)  # type: ignore[attr-defined]
    _listeners.append(listener)


def unlisten(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
        if not _listeners:
            del _SingleLevelFunction.apply  # type: ignore[attr-defined]


@torch.compiler.disable(recursive=False)
def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    output = super(_SingleLevelFunction, function).apply(*args, **kwargs)
    _tell_listeners(function, output)
    return output


@torch.compiler.disable
def _tell_listeners(function: type, output: Any) -> None:
    for listener in _listeners:
        listener(function, output)
