"""Tells a spare part of a library's model, such as BERT's pooler, from one behind a broken path.

Neither gets a gradient. But the value of a spare part never reaches the loss, and that of a detached one does.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from mine.health.guard import Reading
from mine.health.libraries import library_model
from mine.health.locate import tensors_in


class SpareAudit:
    """Follows the library's parameters that an optimizer's first step left without a gradient, for one batch.

    Attributes:
        spare: the ids of those whose value the loss did not depend on.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.spare: set[int] = set()
        self._met: set[tuple[int, int]] = set()
        self._suspects: list[nn.Parameter] = []
        self._flow: _Flow | None = None
        self._reached: int | None = None
        self._undo = ExitStack()

    def see_step(self, reading: Reading) -> None:
        if (key := (reading.optimizer, len(reading.parameters))) in self._met:
            return
        self._met.add(key)
        missing = {id(p) for p, present in zip(reading.parameters, reading.has_gradient, strict=True) if not present}
        for name, parameter in self.model.named_parameters():
            owner = library_model(self.model, name) if id(parameter) in missing else None
            # A model that gets no gradient at all is unused or detached, and no part of it is spare.
            if owner is not None and any(id(other) not in missing for other in owner.parameters()):
                self._suspects.append(parameter)

    def begin(self) -> None:
        if self._suspects:
            self._undo.enter_context(torch.compiler.set_stance("force_eager"))
            self._flow, self._reached = self._undo.enter_context(_Flow(self._suspects)), None

    def before_backward(self, loss: Tensor) -> None:
        if self._flow is not None:
            self._reached = (self._reached or 0) | self._flow.sources.get(loss, 0)

    def end(self) -> None:
        if self._flow is not None and self._reached is not None:
            self.spare |= {id(p) for bit, p in enumerate(self._suspects) if not self._reached >> bit & 1}
        if self._flow is not None:
            self._suspects = []
        self.cancel()

    def cancel(self) -> None:
        if self._flow is not None:
            self._undo.close()
            self._flow = None


class _Flow(TorchFunctionMode):
    """`sources[tensor]` has bit i set if the tensor was computed from parameter i, with or without a gradient."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.sources = WeakIdKeyDictionary()
        for bit, parameter in enumerate(parameters):
            self.sources[parameter] = 1 << bit

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name.endswith("_like") or name.startswith(("new_", "_foreach")):
            return result  # these take a shape alone, or keep their tensors apart
        read = args[:1] if name == "to" or name.endswith("_as") else (args, kwargs)
        if bits := reduce(or_, (self.sources.get(tensor, 0) for tensor in tensors_in(read)), 0):
            for output in tensors_in(args[0] if name == "__setitem__" else result):
                self.sources[output] = self.sources.get(output, 0) | bits
        return result
