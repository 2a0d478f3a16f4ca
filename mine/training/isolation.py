"""Keeps a run and its caller from changing each other's global state."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from mine.cluster.devices import check_device
from mine.errors import InputError
from mine.health.findings import GradientHealthWarning

if TYPE_CHECKING:
    from mine.config.settings import Settings

_CHATTY_LOGGERS = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")


@contextmanager
def callers_device(settings: "Settings", named: str | torch.device | None, *inputs: Any) -> Iterator[None]:
    """For a call from Python: the `named` GPU, or that of the first CUDA tensor in `inputs`, is current meanwhile."""
    with ExitStack() as stack:
        index = None if settings.accelerator == "cpu" else next(_gpus_of(inputs), None)
        if number := str(named).partition("cuda:")[2]:
            if not (number.isdigit() and int(number) < torch.cuda.device_count()):
                raise InputError(
                    f"There is no GPU {named}: torch sees {torch.cuda.device_count()}. Choose another device."
                )
            index = int(number)
        if index is not None and index != torch.cuda.current_device():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
            torch.cuda.set_device(index)
        check_device(settings)
        yield


def _gpus_of(inputs: Any) -> Iterator[int]:
    for values in inputs:
        if isinstance(values, torch.Tensor) and values.is_cuda:
            yield values.device.index
        elif isinstance(values, Mapping):
            yield from _gpus_of(values.values())
        elif isinstance(values, list | tuple):
            yield from _gpus_of(values[:1])


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Torch's default modes, whatever the caller has set. Those and the random states come back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(_plain_cuda_variables())
        random_states = isolate_rng(include_cuda=device.type == "cuda")
        random_states.__enter__()
        stack.callback(random_states.__exit__, None, None, None)  # told of an error, it would restore nothing
        if torch.is_inference_mode_enabled():  # the context also resets the caller's choice of autograd's threads
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":  # the context slows every operation, so only where needed
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if device.type == "cuda" and torch.are_deterministic_algorithms_enabled():
            stack.enter_context(_deterministic_where_possible())
        yield


@contextmanager
def _plain_cuda_variables() -> Iterator[None]:
    """Lightning sets two of CUDA's environment variables. They come back as they were.

    One has `torch.cuda.is_available` ask the driver, which says yes even where CUDA cannot start. Lightning then
    reads the GPU's random state and crashes, also in a run on the CPU. So that one is off meanwhile.
    """
    before = {name: os.environ.get(name) for name in ("CUDA_DEVICE_ORDER", "PYTORCH_NVML_BASED_CUDA_CHECK")}
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _deterministic_where_possible() -> Iterator[None]:
    """torch refuses some CUDA operations that an estimate needs. All others stay deterministic, as the caller asked."""
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            # Whole counts and a median's value are the same in any order. A float cumsum is not, and still warns.
            warnings.filterwarnings("ignore", message=".*(histc|median).* does not have a deterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(True, warn_only=warn_only)


@contextmanager
def callers_signals(trainer: Trainer) -> Iterator[None]:
    """During this trainer's fit, a signal does what it would do without Lightning.

    Lightning answers SIGTERM with exit code 0 and a broadcast that hangs other ranks. It has no public switch for that,
    and no hook runs right after it takes the signal. It turns Ctrl-C into an exit, and then ignores further ones.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as leaving:
        if not isinstance(leaving.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_ctrl_c or signal.SIG_DFL)
        raise leaving.__context__ from None


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning's advice is for whoever wrote the Trainer. Health warnings reach the user on the result."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", category=GradientHealthWarning)
        warnings.filterwarnings("ignore", module=r"lightning\.")
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        yield
