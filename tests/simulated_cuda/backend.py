"""Gives torch's CPU build what it lacks of CUDA: a device guard, the factories, and the functions of `torch.cuda`."""

import ctypes
from functools import partial, wraps
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._device import _device_constructors
from torch.utils.backend_registration import _DummyPrivateUse1Hook

from tests.simulated_cuda.counts import count
from tests.simulated_cuda.tensor import STATE, CudaTensor, indexed

NAME = "Simulated"
TOTAL_BYTES = 80 * 2**30
_CUDA, _PRIVATE_USE = 1, 20  # in c10::DeviceType


class _Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        return torch._C._autograd.DeviceType.CUDA


# torch holds no reference to these.
_guard, _hook, _library = _Guard(), _DummyPrivateUse1Hook(), torch.library.Library("aten", "IMPL")


def register(gpus):
    STATE.generators = [torch.Generator() for _ in range(gpus)]
    _register_guard()
    _register_factories()
    _replace_cuda_functions(gpus)
    _replace_random_functions()
    _raise_after_backward()
    if gpus > 1:
        _follow_the_current_device()


def _register_guard():
    """Python may register a guard for PrivateUse1 alone, so it is copied from that slot to CUDA's."""
    c10 = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
    guards = (ctypes.c_void_p * (_PRIVATE_USE + 1)).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    torch._C._acc.register_python_privateuseone_device_guard(_guard)
    guards[_CUDA] = guards[_PRIVATE_USE]
    torch._C._acc.register_python_privateuseone_hook(_hook)
    torch.accelerator.current_accelerator = lambda check_available=False: None
    torch.accelerator.is_available = lambda: False
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # Module.to() keeps the Parameter objects, as on CUDA


def _register_factories():
    """The other factories, such as `zeros` and `Tensor.to`, are made of these."""
    empty = ["empty.memory_format", "empty_strided"]
    for name in [*empty, "arange", "arange.start", "arange.start_step", "eye", "eye.m", "linspace"]:
        packet, _, overload = name.partition(".")
        factory = getattr(getattr(torch.ops.aten, packet), overload or "default")
        _library.impl(name, partial(_make, factory, None if name in empty else packet), "CUDA")
    _device_constructors()  # cached now, so that `with torch.device(...)` still knows the two that are wrapped
    torch.tensor, torch.as_tensor = _through_the_cpu(torch.tensor), _through_the_cpu(torch.as_tensor)
    CudaTensor.new_tensor = lambda self, data, **options: torch.tensor(
        data, **{"dtype": self.dtype, "device": self.device} | options
    )
    torch.Tensor.pin_memory = lambda self: self


def _make(factory, launch, *args, device=None, pin_memory=None, **kwargs):
    if launch:
        count("launch", launch)
    return CudaTensor(factory(*args, device="cpu", **kwargs), indexed(device))


def _through_the_cpu(constructor):
    """torch fills a tensor from Python's data with the dispatch to Python turned off."""

    @wraps(constructor)
    def construct(data, *args, device=None, **kwargs):
        if device is None or not (isinstance(device, int) or torch.device(device).type == "cuda"):
            return constructor(data, *args, device=device, **kwargs)
        requires_grad = kwargs.pop("requires_grad", False)
        made = constructor(data, *args, **kwargs).to(indexed(device))
        return made.requires_grad_() if requires_grad else made

    return construct


def _raise_after_backward():
    """An error that passes through autograd's engine and this guard aborts the process, so it waits for the end."""
    run = torch.autograd._engine_run_backward

    def run_and_raise(*args, **kwargs):
        gradients = run(*args, **kwargs)
        refusals, STATE.refused_in_backward = STATE.refused_in_backward, []
        if refusals:
            raise refusals[0]
        return gradients

    torch.autograd._engine_run_backward = run_and_raise


def _follow_the_current_device():
    """To the guard, a plain "cuda" is always GPU 0."""
    move = torch.Tensor.to

    def named(value):
        return indexed() if isinstance(value, str | torch.device) and str(value) == "cuda" else value

    @wraps(move)
    def to(self, *args, **kwargs):
        return move(self, *map(named, args), **{key: named(value) for key, value in kwargs.items()})

    torch.Tensor.to = to
    torch.Tensor.cuda = lambda self, device=None, non_blocking=False: move(self, indexed(device))


def _exchange_device(device):
    if isinstance(device, int) and device < 0:
        return -1
    before, STATE.current = STATE.current, indexed(device).index
    return before


def _properties(device=None):
    indexed(device)
    return SimpleNamespace(name=NAME, major=9, minor=0, total_memory=TOTAL_BYTES, multi_processor_count=132)


def _replace_cuda_functions(gpus):
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: gpus,
        init=lambda: None,
        _lazy_init=lambda: None,
        current_device=lambda: STATE.current,
        set_device=_exchange_device,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        get_device_properties=_properties,  # the name and the capability come from here
        is_bf16_supported=lambda including_emulation=True: True,
        is_current_stream_capturing=lambda: False,
        mem_get_info=lambda device=None: (STATE.free_bytes, TOTAL_BYTES),
        empty_cache=lambda: None,
        synchronize=lambda device=None: count("sync", "synchronize"),
    )


def _replace_random_functions():
    generators = tuple(STATE.generators)

    def generator(device=None):
        return generators[indexed(device).index]

    vars(torch.cuda).update(
        default_generators=generators,
        manual_seed=lambda seed: generator().manual_seed(seed),
        manual_seed_all=lambda seed: [each.manual_seed(seed) for each in generators],
        initial_seed=lambda: generator().initial_seed(),
        get_rng_state=lambda device="cuda": generator(device).get_state(),
        set_rng_state=lambda state, device="cuda": generator(device).set_state(state),
        get_rng_state_all=lambda: [each.get_state() for each in generators],
        set_rng_state_all=lambda states: [generators[i].set_state(state) for i, state in enumerate(states)],
    )
