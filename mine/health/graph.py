"""Reading the autograd graph, and seeing custom Functions as they are applied."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.graph import Node
from torch.utils.module_tracker import ModuleTracker

from mine.health.locate import tensors_in
from mine.nn.reversal import reverse_gradient

Listener = Callable[[type, Any], None]
_BASE_OF_FUNCTION = "_SingleLevelFunction"
_listeners: list[Listener] = []
_undo: list[Callable[[], None]] = []
_tracker = ModuleTracker()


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
    return _tracker.is_bw


def listen(listener: Listener) -> None:
    """Call `listener(function, output)` after every `Function.apply` that `blind_spot` allows, until `unlisten`.

    A detached output leaves no trace in the loss's graph, so the call itself has to be seen. torch has no hook for
    that. The profiler could see it, but it is slow to start, prints, and clashes with the user's own.
    """
    if not _listeners and (host := _host()):
        _undo.append(_stand_in(host, _tell_listeners))
    _listeners.append(listener)


def unlisten(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
        if not _listeners and _undo:
            _undo.pop()()


def blind_spot() -> str | None:
    """The custom Functions that `listen` misses in this release of torch, if any."""
    if _host() is None:
        return "custom Functions"
    return "custom Functions that are called through an alias, as in `f = F.apply`" if _host() is Function else None


@cache
def _host() -> type | None:
    """The class whose `apply` to stand in for. Each is tried out first, since a release of torch may change them.

    `Function.apply` ends in `super().apply`, and standing in there catches `alias = F.apply` too, but is private.
    """
    candidates = (getattr(torch.autograd.function, _BASE_OF_FUNCTION, None), Function)
    return next((host for host in candidates if host and _sees_calls(host)), None)


def _sees_calls(host: type) -> bool:
    nodes = []
    try:
        undo = _stand_in(host, lambda function, output: nodes.append(node_of(function, output)))
        try:
            with torch.inference_mode(False), torch.enable_grad():
                reverse_gradient(torch.zeros(1, device="cpu", requires_grad=True))
        finally:
            undo()
    except Exception:
        return False
    return any(nodes)


def _stand_in(host: Any, listener: Listener) -> Callable[[], None]:
    """Have `host.apply` tell the listener. Returns what undoes that."""
    own = vars(host).get("apply")

    @torch.compiler.disable(recursive=False)
    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        original = super(host, function).apply if own is None else own.__get__(None, function)
        output = original(*args, **kwargs)
        listener(function, output)
        return output

    host.apply = classmethod(apply)
    return partial(delattr, host, "apply") if own is None else partial(setattr, host, "apply", own)


@torch.compiler.disable
def _tell_listeners(function: type, output: Any) -> None:
    for listener in _listeners:
        listener(function, output)
