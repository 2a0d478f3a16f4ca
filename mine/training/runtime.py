"""Where a fit runs and leaves its traces, and what Lightning and torch need to be told of it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from mine.cluster.ranks import ALONE, Ranks
from mine.health.codes import Action
from mine.training.checkpoints import Checkpoints
from mine.training.loggers import ShiftedLogger


@dataclass(frozen=True)
class Runtime:
    seed: int
    device: torch.device
    precision: Literal["fp32", "bf16", "fp16"]
    tf32: bool
    health: Mapping[str, Action]
    progress: bool
    ranks: Ranks = ALONE  # those that train one model together, each on its own batches
    split_ranks: Ranks = ALONE  # those that take a share of the splits each
    logger: Logger | None = None
    checkpoints: Checkpoints | None = None

    def for_later_fit(self, checkpoint: str, prefix: str = "", first_step: int = 0) -> Self:
        """With a checkpoint of its own, and with curves under other names or after `first_step`."""
        checkpoints = self.checkpoints and self.checkpoints.named(checkpoint)
        logger = self.logger and ShiftedLogger(self.logger, prefix, first_step)
        return replace(self, logger=logger, checkpoints=checkpoints)

    def seed_torch(self, *stream: int) -> None:
        """Seeds the CPU and this device alone, where `torch.manual_seed` would reach every GPU."""
        seed = int(np.random.SeedSequence([self.seed, *stream]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def trainer_arguments(self) -> dict[str, Any]:
        """The hardware's share of `lightning.Trainer(...)`. Ask again for each Trainer: the scaler has state."""
        device, ranks = self.device, self.ranks
        plugins: list[Any] = [_StartedRank(ranks.rank, ranks.per_node)]
        if self.precision != "fp32":
            # As a plugin, because Lightning's own precision="16-mixed" means bf16 on the CPU.
            plugins.append(MixedPrecision("16-mixed" if self.precision == "fp16" else "bf16-mixed", device.type))
        strategy: DDPStrategy | str = "auto"
        if ranks.size > 1:
            # Lightning counts the list and takes this rank's entry. Buffers are equal on all ranks by construction.
            strategy = DDPStrategy(
                parallel_devices=[device] * ranks.per_node,
                broadcast_buffers=False,
                find_unused_parameters=True,  # such as BERT's pooler, in a user's encoder
                process_group=_nccl_group() if device.type == "cuda" else None,
            )
        return {
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" else ranks.per_node,
            "num_nodes": ranks.size // ranks.per_node,
            "strategy": strategy,
            "plugins": plugins,
        }


@cache
def _nccl_group() -> Any:
    """For DDP's gradients alone, so that a job without DDP never needs NCCL. All ranks call this together."""
    return torch.distributed.new_group(backend="nccl")


@contextmanager
def math_mode(device: torch.device, tf32: bool) -> Iterator[None]:
    """Chooses CUDA's kernels: with TF32 or all of fp32, and none that needs a compiler. The caller's choice comes back.

    torch has older switches for TF32 and newer ones, and refuses to read the older while the two disagree. Lightning
    and users' encoders read them, so the older ones are set, which sets both.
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
            put(cudnn.conv, "tf32")
            put(cudnn.rnn, "tf32")
            try:
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            except RuntimeError:  # it disagrees with those two
                stack.callback(setattr, cudnn, "allow_tf32", False)
            cudnn.allow_tf32 = tf32
            stack.enter_context(_without_triton())
        yield


@contextmanager
def _without_triton() -> Iterator[None]:
    """From 2.13, torch sends some shapes of `bmm` to Triton, which fails without a C compiler (pytorch#196977)."""
    triton = getattr(getattr(torch.backends, "python_native", None), "triton", None)
    if triton is None or not triton.enabled:
        yield
        return
    triton.disable()
    try:
        yield
    finally:
        with warnings.catch_warnings(action="ignore"):  # torch would say that it overrides its own kernel
            triton.enable()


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
