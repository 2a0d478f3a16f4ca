"""From the settings to ranks and devices."""

import logging
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from mine.cluster import gpu_faults, slurm
from mine.cluster.ranks import ALONE, Ranks
from mine.errors import InputError

if TYPE_CHECKING:
    from mine.config.settings import Settings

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
    if device_type(settings) == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", gpu_index(settings, job_ranks(settings).rank))


def gpu_index(settings: "Settings", rank: int) -> int:
    """One process keeps its current GPU. Many take their node's in order, unless SLURM gave each its own."""
    if world_size(settings) == 1:
        return torch.cuda.current_device()
    return 0 if _has_own_gpu(settings) else rank % settings.devices


def describe_device(device: torch.device) -> str:
    """`cpu`, or `cuda:1 (NAME)`."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def check_device(settings: "Settings") -> None:
    """Call this as a job starts. It refuses devices that are not to be had, and warns of a GPU that goes unused."""
    gpu_faults.launch_fault.cache_clear()
    if settings.accelerator == "auto" and (fault := _gpu_fault(settings)):
        _log.warning(f"Running on the CPU, because the GPU cannot be used: {fault} accelerator=cpu hides this warning.")
    device_type(settings)


def device_type(settings: "Settings") -> str:
    """Either "cpu" or "cuda", once it is clear that this node has the devices that the settings ask for."""
    if settings.accelerator == "cpu":
        return "cpu"
    fault, gpus = _gpu_fault(settings), torch.cuda.device_count()
    if settings.accelerator == "auto" and (fault or gpus == 0):
        return "cpu"
    if fault:
        raise InputError(f"accelerator=gpu, but the GPU cannot be used: {fault} Or set accelerator=cpu.")
    if gpus < settings.devices and not _has_own_gpu(settings):
        fix = f"Set devices={gpus} or accelerator=cpu." if gpus else "Set accelerator=cpu, or run where there is a GPU."
        raise InputError(
            f"accelerator={settings.accelerator} with devices={settings.devices} needs {settings.devices} CUDA "
            f"GPU(s), but this process sees {gpus}. {fix}"
        )
    return "cuda"


def _gpu_fault(settings: "Settings") -> str | None:
    fault = gpu_faults.install_fault()
    # Ranks must agree, and their supervisor must not occupy a GPU, so only a lone process tries its own.
    if fault is None and world_size(settings) == 1 and torch.cuda.is_available():
        return gpu_faults.launch_fault(torch.cuda.current_device())
    return fault


def _has_own_gpu(settings: "Settings") -> bool:
    return slurm.gives_gpus_by_task(settings.devices) and torch.cuda.device_count() == 1
