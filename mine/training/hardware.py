"""From the settings to devices, ranks and precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from mine.errors import InputError

if TYPE_CHECKING:
    from mine.settings import Settings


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
    """A node's ranks are consecutive, and take its GPUs in order."""
    return rank % settings.devices


def describe_device(device: torch.device) -> str:
    """`cpu`, or `cuda:1 (NAME)`."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def device_type(settings: "Settings") -> str:
    """Either "cpu" or "cuda", once it is clear that this node has the devices that the settings ask for."""
    if settings.accelerator == "cpu":
        return "cpu"
    gpus = torch.cuda.device_count()
    if settings.accelerator == "auto" and gpus == 0:
        return "cpu"
    if gpus < settings.devices:
        fix = f"Set devices={gpus} or accelerator=cpu." if gpus else "Set accelerator=cpu, or run where there is a GPU."
        raise InputError(
            f"accelerator={settings.accelerator} with devices={settings.devices} needs {settings.devices} CUDA "
            f"GPU(s), but this process sees {gpus}. {fix}"
        )
    return "cuda"


def trainer_arguments(settings: "Settings") -> dict[str, Any]:
    """The hardware's share of `lightning.Trainer(...)`. Ask again for each Trainer: the scaler has state."""
    kind = device_type(settings)
    plugins: list[Any] = [_StartedRank(global_rank(settings), settings.devices)]
    if settings.precision != "fp32":
        # As a plugin, because Lightning's own precision="16-mixed" means bf16 on the CPU.
        plugins.append(MixedPrecision("16-mixed" if settings.precision == "fp16" else "bf16-mixed", kind))
    return {
        "accelerator": kind,
        "devices": settings.devices,
        "num_nodes": settings.num_nodes,
        # Buffers are equal on all ranks by construction, so there is no need to send them at each step.
        "strategy": DDPStrategy(broadcast_buffers=False) if world_size(settings) > 1 else "auto",
        "plugins": plugins,
    }


@contextmanager
def math_mode(device: torch.device, tf32: bool) -> Iterator[None]:
    """Allow or forbid TF32 in CUDA's matrix products and convolutions, then restore the caller's choice.

    These are torch's older switches, because Lightning reads them, and torch refuses a mix of old and new.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
            torch.set_float32_matmul_precision("high" if tf32 else "highest")
            torch.backends.cudnn.allow_tf32 = tf32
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
