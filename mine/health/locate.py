"""Finding things: tensors inside containers, names inside a model, and the user's line on the call stack."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_LIBRARIES = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in any nest of sequences, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def is_finite(tensor: Tensor) -> bool:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return True
    return bool(stored_values(tensor.detach()).isfinite().all())


def stored_values(tensor: Tensor) -> Tensor:
    """The tensor itself, or the entries of a sparse one."""
    return tensor if tensor.layout == torch.strided else tensor.to_sparse().coalesce().values()


def clean(name: str) -> str:
    """A name without the wrapper that torch.compile puts in it."""
    return name.replace("_orig_mod.", "").removesuffix("._orig_mod")


def module_names(model: nn.Module) -> dict[int, str]:
    """Each module's name, by its id."""
    return {id(module): clean(name) or type(module).__name__ for name, module in model.named_modules()}


def parameter_names(model: nn.Module) -> dict[int, str]:
    """Each parameter's name, by its id."""
    return {id(parameter): clean(name) for name, parameter in model.named_parameters()}


def names_of(model: nn.Module, parameters: Iterable[Tensor]) -> list[str]:
    """One that an optimizer holds and the model does not goes by its shape."""
    known = parameter_names(model)
    return [known.get(id(p), f"a tensor of shape {tuple(p.shape)}") for p in parameters]


def parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def attribute_name(model: nn.Module, tensor: Tensor) -> str | None:
    """Where a tensor that is no registered parameter hangs on the model, such as `pool.p` or `layers[0].weight`."""

    def search(value: Any, path: str, depth: int) -> Iterator[str]:
        if isinstance(value, Tensor):
            made_from = getattr(value.grad_fn, "next_functions", ())
            if value is tensor or any(getattr(node, "variable", None) is tensor for node, _ in made_from):
                yield path
        elif depth == 0:
            return
        elif isinstance(value, nn.Module):
            public = [(key, item) for key, item in vars(value).items() if not key.startswith("_")]
            tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
            for key, item in (*public, *tensors, *value.named_children()):
                yield from search(item, f"{path}.{key}" if path else key, depth - 1)
        elif isinstance(value, list | tuple | dict):
            for index, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from search(item, f"{path}[{index!r}]", depth - 1)

    found = (path for name, module in model.named_modules() for path in search(module, name, depth=4))
    return next(map(clean, found), None)


def user_frame() -> FrameType | None:
    """The innermost frame of the call stack that is neither torch's nor this package's."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def place(names: Mapping[int, str]) -> str:
    """Where the running code is: "in `pool` (model.py:12)", given the model's `module_names`."""
    line = user_frame()
    where = f"{line.f_code.co_filename}:{line.f_lineno}" if line else "an unknown line"
    frame = inspect.currentframe()
    while frame is not None:
        if "self" in frame.f_code.co_varnames[:1] and id(owner := frame.f_locals.get("self")) in names:
            return f"in `{names[id(owner)]}` ({where})"
        frame = frame.f_back
    return f"at {where}"
