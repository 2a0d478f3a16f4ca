"""From the settings to ranks and devices."""

import logging
import os
import re
import socket
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from mine.cluster import slurm
from mine.cluster.ranks import ALONE, Ranks
from mine.errors import InputError

if TYPE_CHECKING:
    from mine.config.settings import Settings

_CPU = torch.device("cpu")
_DEVICE_FILES = Path("/dev")
_log = logging.getLogger(__name__)


def world_size(settings: "Settings") -> int:
    return settings.devices * settings.num_nodes


def job_ranks(settings: "Settings") -> Ranks:
    """All of the job's processes. A one-device job is alone, even inside someone else's distributed program."""
    if world_size(settings) == 1:
        return ALONE
    if not dist.is_initialized() or dist.get_world_size() != world_size(settings):
        raise InputError(
            f"devices={settings.devices} and num_nodes={settings.num_nodes} need {world_size(settings)} processes, "
            "and a call from Python runs in one. Use the command line for many devices, or set both to 1."
        )
    return Ranks(dist.get_rank(), world_size(settings), settings.devices)


def local_device(settings: "Settings") -> torch.device:
    """This process's device."""
    return Ranks.agreed_device or _find_device(settings)[0]


def describe_device(device: torch.device) -> str:
    """`cpu`, or `cuda:1 (NAME)`."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def check_device(settings: "Settings") -> None:
    """All ranks call this as a job starts. It refuses devices that are not to be had, and warns of an unused GPU.

    Ranks use GPUs only if all of them can.
    """
    _gpu_fault.cache_clear()
    ranks = job_ranks(settings)
    devices, faults = zip(*ranks.gather(lambda: _find_device(settings)), strict=True)
    use_gpus = _CPU not in devices
    if ranks.is_first and not use_gpus and (any(faults) or set(devices) != {_CPU}):
        fault = next(filter(None, faults), f"rank {devices.index(_CPU)} has none.")
        _log.warning(f"Running on the CPU, because the GPU cannot be used: {fault} accelerator=cpu hides this warning.")
    if ranks.size > 1:
        Ranks.agreed_device = devices[ranks.rank] if use_gpus else _CPU
        if use_gpus:
            torch.cuda.set_device(Ranks.agreed_device)


def wants_gpus(settings: "Settings", process: str = "this process") -> bool:
    """Whether the job is to run on GPUs. It refuses too few of them, and starts CUDA on none."""
    if settings.accelerator == "cpu":
        return False
    gpus = torch.cuda.device_count()  # this asks the driver, which also lists GPUs that CUDA cannot start on
    has_gpu = gpus > 0 or _has_gpu_that_torch_lacks()
    if settings.accelerator == "auto" and not has_gpu:
        return False
    if not has_gpu or (0 < gpus < settings.devices and not _has_own_gpu(settings)):
        fix = f"Set devices={gpus} or accelerator=cpu." if gpus else "Set accelerator=cpu, or run where there is a GPU."
        raise InputError(
            f"accelerator={settings.accelerator} with devices={settings.devices} needs {settings.devices} CUDA "
            f"GPU(s), but {process} sees {gpus}. {fix}"
        )
    return True


def _has_own_gpu(settings: "Settings") -> bool:
    return torch.cuda.device_count() == 1 and slurm.gives_gpus_by_task(settings.devices)


def _find_device(settings: "Settings") -> tuple[torch.device, str | None]:
    """The device that this process can use, and why its GPU is not that device."""
    rank = dist.get_rank() if world_size(settings) > 1 and dist.is_initialized() else None
    process = "this process" if rank is None else f"rank {rank} on {socket.gethostname()}"
    if not wants_gpus(settings, process):
        return _CPU, None
    ranks = job_ranks(settings)
    # One process keeps its current GPU. Many take their node's in order, unless SLURM gave each its own.
    index = None if ranks.size == 1 else 0 if _has_own_gpu(settings) else ranks.rank % settings.devices
    if (cause := _gpu_fault(index)) is None:
        return torch.device("cuda", torch.cuda.current_device() if index is None else index), None
    fault = (
        f'in {process}, torch {torch.__version__} says "{cause}". `nvidia-smi` shows the driver, and any process that '
        "holds the GPU. pytorch.org/get-started has torch's builds for each version of CUDA."
    )
    if settings.accelerator == "auto":
        return _CPU, fault
    raise InputError(f"accelerator=gpu, but the GPU cannot be used: {fault} Or set accelerator=cpu.")


@cache  # so that all parts of a run get the same answer
def _gpu_fault(index: int | None) -> str | None:
    """The first sentence of torch's error, if a first operation on that GPU fails."""
    try:
        torch.ones(1, device="cuda" if index is None else f"cuda:{index}").add(1).item()
    except (RuntimeError, AssertionError) as error:  # the second is from a build without CUDA
        return re.split(r"\.\s|\n", str(error), maxsplit=1)[0].rstrip(".")
    return None


def _has_gpu_that_torch_lacks() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # the last is SLURM's
    return not torch.backends.cuda.is_built() and not is_hidden and any(_DEVICE_FILES.glob("nvidia[0-9]*"))
