"""Keeps a run and its caller from changing each other's global state."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from mine.health.findings import GradientHealthWarning

_CHATTY_LOGGERS = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Torch's default modes, whatever the caller has set. Those and the random states come back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(isolate_rng(include_cuda=device.type == "cuda"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":  # the context slows every operation, so only where needed
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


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
