"""Names the operation that first made a NaN or an infinity, in the forward pass or in the backward."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from mine.health import graph
from mine.health.locate import is_finite, place, tensors_in


class Tracer(TorchFunctionMode):
    """Anomaly detection for the code run inside it. `source` is the answer, as a clause, or None.

    torch's own detection blames the first backward that returns NaN. When the NaN was made in the
    forward pass, that is the loss's, which is innocent. It also misses infinity, and it raises, which
    would leave the other ranks waiting. So this follows each bad value from where it was made.

    Args:
        modules: the model's `module_names`.
        given: what to call the tensors that come from outside, by their ids.
    """

    def __init__(self, modules: Mapping[int, str], given: Mapping[int, str]) -> None:
        super().__init__()
        self.modules, self.given = modules, given
        self.source: str | None = None
        self._origins: dict[int, tuple[Tensor, str]] = {}  # holding the tensor keeps its id from being reused
        self._makers: dict[Node, str] = {}  # the forward operation behind each node

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.backward:
            return self._backward(*args, **kwargs)
        name = getattr(func, "__name__", "an operation").strip("_")
        if name == "get" or "empty" in name:  # attributes, and memory that is not filled yet
            return func(*args, **kwargs)
        bad_inputs = [(t, bool(t.isnan().any())) for t in tensors_in((args, kwargs)) if not is_finite(t)]
        result = func(*args, **kwargs)
        for output in tensors_in(args[0] if name == "setitem" else result):
            if output.grad_fn is not None:
                self._makers.setdefault(output.grad_fn, f"`{name}` {place(self.modules)}")
            if not is_finite(output):
                self._origins[id(output)] = (output, self._explain(name, output, bad_inputs))
        return result

    def _explain(self, name: str, output: Tensor, bad_inputs: list[tuple[Tensor, bool]]) -> str:
        made_nan = bool(output.isnan().any())
        if not bad_inputs:
            return f"`{name}` {place(self.modules)} made {'NaN' if made_nan else 'infinity'} from finite inputs"
        culprit, was_nan = max(bad_inputs, key=lambda pair: pair[1])
        origin = self._origin(culprit)
        return f"{origin}, and `{name}` {place(self.modules)} turned it into NaN" if made_nan > was_nan else origin

    def _origin(self, tensor: Tensor) -> str:
        if id(tensor) in self._origins:
            return self._origins[id(tensor)][1]
        name = self.given.get(id(tensor), f"a tensor of shape {tuple(tensor.shape)} used {place(self.modules)}")
        return f"{name} already held NaN or infinity"

    def _backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not is_finite(loss):
            self.source = self.source or self._origin(loss)
        hooks = [node.register_hook(partial(self._after_node, node)) for node in graph.walk([loss.grad_fn])]
        try:
            loss.backward(*args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()

    def _after_node(self, node: Node, returned: Sequence[Tensor | None], received: Sequence[Tensor | None]) -> None:
        used = [gradient for gradient, (child, _) in zip(returned, node.next_functions, strict=False) if child]
        if self.source or all(map(is_finite, tensors_in(used))) or not all(map(is_finite, tensors_in(received))):
            return
        if function := graph.function_of(node):
            operation = f"the custom Function `{function.__name__}`"
        else:
            operation = self._makers.get(node) or f"`{re.sub(r'Backward[0-9]*$', '', node.name()).lower()}`"
        self.source = f"the backward of {operation} made NaN or infinity from a finite gradient"
