"""Does each custom Function that runs forward also run backward, and hand a gradient on?"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from mine.health import graph
from mine.health.findings import Finding, Findings
from mine.health.locate import module_names, place, stored_values, user_frame
from mine.health.suspects import Suspects

Gradients = Sequence[Tensor | None]
_COMPILED = ("CompiledFunction", "ApplyTemplate")  # the Functions that torch.compile puts in place of the user's


class FunctionAudit:
    """Watches the Functions of one batch at a time, between `begin` and `end`.

    Attributes:
        blocked: for the id of each parameter behind a backward that gave it None or zeros, that Function.
    """

    def __init__(self, model: nn.Module, findings: Findings) -> None:
        self.model, self.findings = model, findings
        self.suspects: Suspects[Finding] = Suspects()
        self.blocked: dict[int, str] = {}
        self._applied: set[type] = set()
        self._passed_on: set[tuple[Any, ...]] = set()
        self._labels: dict[tuple[Any, ...], str] = {}  # by call site: Function, code, line
        self._compiled = self._find_blocked = False
        self._thread = threading.get_ident()

    def begin(self, find_blocked: bool) -> None:
        """Filling `blocked` reads each gradient, for which a GPU would have to wait."""
        self.blocked, self._find_blocked = {}, find_blocked
        self._applied = set()
        self._passed_on = set()
        graph.listen(self._on_apply)

    def cancel(self) -> None:
        graph.unlisten(self._on_apply)

    def end(self) -> None:
        self.cancel()
        for site in self._passed_on:
            self.suspects.clear(("none", site))
        self._check_declared()

    def _on_apply(self, function: type, node: Node | None) -> None:
        # Activation checkpointing repeats the forward inside the backward, on a GPU in another thread.
        repeated = graph.in_backward()
        if threading.get_ident() != self._thread and not repeated:
            return
        if function.__module__.startswith("torch."):
            self._compiled |= function.__name__ in _COMPILED
            return
        if torch.compiler.is_compiling():
            return
        self._applied.add(function)
        if node is None:
            return
        frame = user_frame()
        site = (function, frame and frame.f_code, frame and frame.f_lineno)
        if site not in self._labels:
            self._labels[site] = f"`{function.__name__}` {place(module_names(self.model))}"
        if not repeated:
            self.suspects.suspect(("unrun", site), lambda: _never_ran(self._labels[site]))
        node.register_hook(partial(self._on_backward, site, [child for child, _ in node.next_functions]))

    def _on_backward(
        self, site: tuple[Any, ...], children: list[Node | None], returned: Gradients, received: Gradients
    ) -> None:
        self.suspects.clear(("unrun", site))
        if all(gradient is None for gradient in received):
            return  # the fault, if there is one, is nearer the loss
        owed = [(child, gradient) for child, gradient in zip(children, returned, strict=False) if child is not None]
        if all(gradient is None for _, gradient in owed):
            self.suspects.suspect(("none", site), lambda: _returned_none(self._labels[site]))
        else:
            self._passed_on.add(site)
        starved = [child for child, gradient in owed if self._find_blocked and _is_nothing(gradient)]
        if starved and not all(map(_is_nothing, received)):
            self.blocked |= dict.fromkeys(graph.leaves(starved), self._labels[site])

    def _check_declared(self) -> None:
        for name, module in self.model.named_modules():
            for function in getattr(module, "expected_functions", ()):
                key = ("declared", function)
                if function in self._applied or self._compiled or not graph.can_listen():
                    self.suspects.clear(key)
                elif not _is_frozen(module):
                    self.suspects.suspect(key, partial(_never_applied, function, name or type(module).__name__))
        if self._compiled and self.findings.wants("backward_not_called"):
            self.findings.note(
                "torch.compile hides custom Functions, so backward_not_called cannot check those in compiled code. "
                "Run 50 steps without compiling to check them."
            )
        if not graph.can_listen() and self.findings.wants("backward_not_called"):
            self.findings.note(
                f"torch {torch.__version__} hides custom Functions, so backward_not_called cannot check them. "
                "Upgrade mine-mi, or use torch 2.14."
            )


def _is_nothing(gradient: Tensor | None) -> bool:
    if gradient is None:
        return True
    values = stored_values(gradient).flatten()
    return not (values[:64].any() or values.any())  # a glance spares a healthy gradient the full pass


def _is_frozen(module: nn.Module) -> bool:
    trainable = [parameter.requires_grad for parameter in module.parameters()]
    return not module.training or (bool(trainable) and not any(trainable))


def _never_ran(label: str) -> Finding:
    return Finding(
        "backward_not_called",
        label,
        f"the custom Function {label} keeps running forward, but its backward is not called. Its output is detached "
        "(.detach(), .data, .item(), .numpy(), torch.tensor(...)) or never reaches the loss. Keep the output "
        "attached and use it in the loss, or, if it needs no gradient, call it under torch.no_grad().",
    )


def _returned_none(label: str) -> Finding:
    return Finding(
        "no_gradient",
        label,
        f"the backward of {label} returns None for every input that needs a gradient, so nothing before it learns "
        "through it. A `return` is probably missing, or its values are out of order: return one gradient for each "
        "argument of forward, in the same order. To stop a gradient on purpose, use .detach().",
    )


def _never_applied(function: type, owner: str) -> Finding:
    name = function.__name__
    return Finding(
        "backward_not_called",
        f"{owner} declares {name}",
        f"`{owner}` lists `{name}` in expected_functions, but it does not join the graph, so its backward is not "
        f"called. Probably the code calls {name}.forward(...): call {name}.apply(...) instead, outside "
        "torch.no_grad(). If the module is not used in training, put it in eval mode.",
    )
