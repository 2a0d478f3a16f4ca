"""Reading the autograd graph, and seeing custom Functions as they are applied."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx
from torch.autograd.graph import Node
from torch.utils.module_tracker import ModuleTracker

from mine.nn.reversal import reverse_gradient

Listener = Callable[[type, Node | None], None]
_listeners: list[Listener] = []
_stand_ins = ExitStack()  # a forward that raises leaves the one for its setup_context in place
_tracker = ModuleTracker()
_close = torch.compiler.disable(ExitStack.close)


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


def function_of(node: Any) -> type[Function] | None:
    """The custom Function behind a node, if there is one."""
    return getattr(node, "_forward_cls", None)


def in_backward() -> bool:
    return _tracker.is_bw


def listen(listener: Listener) -> None:
    """Until `unlisten`, call `listener(function, node)` for each custom Function applied with gradients on.

    `node` is None if no output joins the graph, and for torch's Functions. A detached output leaves no trace in the
    loss's graph, so the call itself has to be seen, and torch has no hook for that. An alias, `f = F.apply`, goes
    straight to C++. But every call makes a context, so this listens in the context's constructor.
    """
    if not _listeners:
        FunctionCtx.__init__ = _on_context  # type: ignore[method-assign]
    _listeners.append(listener)


def unlisten(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
        if not _listeners:
            del FunctionCtx.__init__
            _stand_ins.close()


@cache
def can_listen() -> bool:
    """Tried out, since a release of torch may change how it applies a Function."""
    nodes = []
    listen(listener := lambda function, node: nodes.append(node))
    try:
        with torch.inference_mode(False), torch.enable_grad():
            reverse_gradient(torch.zeros(1, device="cpu", requires_grad=True))
    finally:
        unlisten(listener)
    return any(nodes)


@torch.compiler.disable
def _on_context(context: Any) -> None:
    """Intercepts the one call, next to come, in which the context meets the outputs."""
    function = function_of(context)
    if function is None or not torch.is_grad_enabled():
        return
    if function.__module__.startswith("torch."):
        _tell(function, context, ())
        return
    name = "forward" if function.setup_context is Function.setup_context else "setup_context"
    undo = _stand_ins.enter_context(ExitStack())
    undo.enter_context(patch.object(function, name, partial(_intercept, context, name, getattr(function, name), undo)))


@torch.compiler.disable(recursive=False)
def _intercept(context: Any, name: str, original: Any, undo: ExitStack, /, *args: Any, **kwargs: Any) -> Any:
    if args[0] is not context:  # another thread's call
        return original(*args, **kwargs)
    _close(undo)
    result = original(*args, **kwargs)
    outputs = result if name == "forward" else args[2]
    _tell(function_of(context), context, outputs if isinstance(outputs, tuple) else (outputs,))
    return result


@torch.compiler.disable
def _tell(function: type, context: Any, outputs: tuple[Any, ...]) -> None:
    marked = set(map(id, context.non_differentiable or ()))
    tensors = [output for output in outputs if isinstance(output, Tensor) and id(output) not in marked]
    differentiable = any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors)
    joins = differentiable and any(child is not None for child, _ in context.next_functions)
    for listener in _listeners:
        listener(function, context if joins else None)
