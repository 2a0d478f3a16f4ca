"""A tensor whose device is cuda:N, and whose numbers live in a CPU tensor."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache

import torch
from torch.utils._mode_utils import no_dispatch

from tests.simulated_cuda import rules
from tests.simulated_cuda.counts import count


@dataclass
class State:
    current: int = 0
    free_bytes: int = 78 * 2**30
    generators: list = field(default_factory=list)  # one a GPU
    refused_in_backward: list = field(default_factory=list)


STATE = State()


def indexed(device=None):
    """A CUDA device with its index, from any of the ways to name one."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index >= len(STATE.generators):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return torch.device("cuda", STATE.current if index is None else index)


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, contents, device):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            contents.shape,
            strides=contents.stride(),
            storage_offset=contents.storage_offset(),
            dtype=contents.dtype,
            device=device,
            storage_size=contents.untyped_storage().nbytes(),
        )
        self.contents = contents
        return self

    def __repr__(self):
        return f"{self.contents!r} on {self.device}"

    def __format__(self, spec):
        return format(repr(self) if self.dim() else self.item(), spec)

    def __reduce_ex__(self, protocol):
        count("sync", "pickle")
        return self.contents.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        count("launch", "clone")
        copy = memo[id(self)] = CudaTensor(self.contents.clone(), self.device).requires_grad_(self.requires_grad)
        vars(copy).update({name: value for name, value in vars(self).items() if name != "contents"})
        return copy

    def __getitem__(self, index):
        return super().__getitem__(_without_lists(index))

    def __setitem__(self, index, value):
        super().__setitem__(_without_lists(index), value)

    def tolist(self):
        count("sync", "tolist")
        return self.contents.tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs, tensors = dict(kwargs or {}), []
        _each_tensor(tensors.append, (args, kwargs))
        name, is_mutable, changes_shape, is_random = _traits(func)
        try:
            rules.check(name, args, kwargs, tensors, kwargs.get("out", args[0]) if is_mutable else None)
        except RuntimeError as refusal:
            if (node := torch._C._current_autograd_node()) is None:
                raise
            refusal.add_note(f"In {node.name()}.")
            STATE.refused_in_backward.append(refusal)
        for kind in rules.events(name, func, args, kwargs):
            count(kind, name)
        if changes_shape:
            func(*_each_tensor(_contents, args), **kwargs)
            return _reshaped(args[0])

        device = next(tensor.device for tensor in tensors if isinstance(tensor, CudaTensor))
        if (target := kwargs.get("device")) is not None:
            device = indexed(target) if target.type == "cuda" else None
            kwargs["device"] = torch.device("cpu") if device else target
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        with _drawing_on(device) if is_random and device else nullcontext():
            result = func(*_each_tensor(_contents, args), **_each_tensor(_contents, kwargs))
        given = {id(_contents(tensor)): tensor for tensor in tensors} if is_mutable else {}

        def wrap(tensor):
            if id(tensor) in given:
                return _reshaped(given[id(tensor)])
            return CudaTensor(tensor, device) if device else tensor

        return _each_tensor(wrap, result)


@cache
def _traits(func):
    name = func.overloadpacket.__name__
    changes_shape = name == "resize_" or torch.Tag.inplace_view in func.tags
    return name, func._schema.is_mutable, changes_shape, torch.Tag.nondeterministic_seeded in func.tags


def _each_tensor(function, value):
    """As torch's `tree_map_only`, which is too slow to run for every operator."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([_each_tensor(function, item) for item in value])
    return {key: _each_tensor(function, item) for key, item in value.items()} if type(value) is dict else value


def _without_lists(index):
    """torch would turn a list of indices into a tensor on the device, with the dispatch to Python turned off."""
    if isinstance(index, tuple):
        return tuple(map(_without_lists, index))
    if isinstance(index, list | range):
        return torch.tensor(index, dtype=None if index else torch.long)
    return index


def _contents(tensor):
    return tensor.contents if isinstance(tensor, CudaTensor) else tensor


@contextmanager
def _drawing_on(device):
    """Lends the CPU's kernels this GPU's random state, and leaves the CPU's own as it was."""
    own, host = STATE.generators[device.index], torch.get_rng_state()
    torch.set_rng_state(own.get_state())
    try:
        yield
    finally:
        own.set_state(torch.get_rng_state())
        torch.set_rng_state(host)


def _reshaped(tensor):
    """After `resize_`, `t_` or `out=`, gives the wrapper its contents' new shape."""
    contents = _contents(tensor)
    if tensor.shape != contents.shape or tensor.stride() != contents.stride():
        before = torch._C._meta_in_tls_dispatch_include()
        with no_dispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            try:
                layout = contents.storage_offset(), contents.shape, contents.stride()
                torch.ops.aten.set_.source_Storage_storage_offset(tensor, tensor.untyped_storage(), *layout)
            finally:
                torch._C._set_meta_in_tls_dispatch_include(before)
    return tensor
