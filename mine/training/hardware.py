"""From the settings to devices, ranks and precision."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from mine.cluster import slurm
from mine.errors import InputError
from mine.training import gpu_faults

if TYPE_CHECKING:
    from mine.settings import Settings

_log = logging.getLogger(__name__)


def world_size(settings: "Settings") -> int:
    return settings.devices * settings.num_nodes


def global_rank(settings: "Settings") -> int:
    """This process's rank in the job. A one-device job is rank 0, even inside someone else's distributed program."""
    if world_size(settings) == 1:
        return 0
    if not dist.is_initialized() or dist.get_world_size() != world_size(settings):
        raise InputError(
            f"devices={settings.devices} and num_nodes={settings.num_nodes} need {world_size(settings)} processes, "
            "and a call from Python runs in one. Use the command line for many devices, or set both to 1."
        )
    return dist.get_rank()


def local_device(settings: "Settings") -> torch.device:
    """This process's device."""
    if device_type(settings) == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", gpu_index(settings, global_rank(settings)))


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


def trainer_arguments(settings: "Settings") -> dict[str, Any]:
    """The hardware's share of `lightning.Trainer(...)`. Ask again for each Trainer: the scaler has state."""
    device = local_device(settings)
    plugins: list[Any] = [_StartedRank(global_rank(settings), settings.devices)]
    if settings.precision != "fp32":
        # As a plugin, because Lightning's own precision="16-mixed" means bf16 on the CPU.
        plugins.append(MixedPrecision("16-mixed" if settings.precision == "fp16" else "bf16-mixed", device.type))
    strategy: DDPStrategy | str = "auto"
    if world_size(settings) > 1:
        # Lightning counts the list and takes this rank's entry. Buffers are equal on all ranks by construction.
        strategy = DDPStrategy(parallel_devices=[device] * settings.devices, broadcast_buffers=False)
    return {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else settings.devices,
        "num_nodes": settings.num_nodes,
        "strategy": strategy,
        "plugins": plugins,
    }


@contextmanager
def math_mode(device: torch.device, tf32: bool) -> Iterator[None]:
    """Allow TF32 in CUDA's matrix products and convolutions, or keep all of fp32; then restore the caller's choice.

    torch has older switches and newer ones, and refuses to read the older while the two disagree. Lightning reads one.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    tf32 = tf32 and device.type == "cuda"
    with ExitStack() as stack:

        def put(switch: Any, value: str) -> None:
            stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = value

        # An unset switch reads as its parent, so its own value shows only once the parent is unset.
        for switch in (backends, cudnn, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
            put(switch, "none")
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        if device.type == "cuda":
            # Through their parent where that works: once written, these two never follow it again.
            cudnn.fp32_precision = wanted = "tf32" if tf32 else "ieee"
            for switch in (cudnn.conv, cudnn.rnn):
                if switch.fp32_precision != wanted:
                    put(switch, wanted)
        yield


class _StartedRank(LightningEnvironment):
    """Tells Lightning that all ranks are running, so that it neither starts any nor reads SLURM's variables."""

    def __init__(self, rank: int, devices: int) -> None:
        super().__init__()
        self._node, self._local = divmod(rank, devices)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._local

    def node_rank(self) -> int:
        return self._node

    def teardown(self) -> None:
        """The base class deletes WORLD_SIZE, which may be the caller's."""
