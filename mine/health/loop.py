"""What the checks need from a training loop, be it Lightning's or the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health.tracer import Tracer

Log = Callable[[dict[str, float], int], Any]  # takes the metrics and the step


@dataclass
class Visit:
    """A training batch, with the random state in which it began."""

    step: int
    batch_idx: int
    batch: Any
    random_state: dict[str, Tensor]


class Loop(Protocol):
    model: nn.Module
    device: torch.device
    world_size: int
    rank: int
    logs: list[Log]  # none but on rank 0
    log_every: int
    not_reproduced: str  # what it means when a replay finds nothing

    @property
    def optimizers(self) -> Sequence[Optimizer]: ...

    @property
    def batches_per_step(self) -> int:
        """At most."""

    def folder(self) -> str | None:
        """Where a bad batch is saved, if anywhere."""

    def stateful(self) -> list[Any]:
        """The objects besides the model whose attributes `rerun` may change."""

    def rerun(self, visit: Visit, tracer: Tracer) -> None:
        """Run the batch forward and backward inside the tracer, without an update."""
