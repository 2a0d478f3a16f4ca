"""The user's own training loop, as the checks see it. Its batches are the arguments that the model is called with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from mine.health.locate import tensors_in
from mine.health.loop import Log, Visit
from mine.health.tracer import Tracer


@dataclass
class Call:
    """One call of the model, or of the `module` of that name in a container."""

    module: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: torch.dtype | None


class PlainLoop:
    batches_per_step = 32  # a loop does not say how many it accumulates
    not_reproduced = (
        "A replay of the model's calls was finite, so look at the loss, its targets, and whatever else is computed "
        "outside the model. To have those traced too, compute the loss in the model's forward."
    )

    def __init__(
        self, model: nn.Module, optimizers: Sequence[Optimizer], dump_dir: str | None, log: Log | None, log_every: int
    ) -> None:
        self.model, self.world_size, self.rank = model, 1, 0
        if isinstance(ddp := getattr(model, "_orig_mod", model), DistributedDataParallel):
            self.model = ddp.module
            self.world_size, self.rank = torch.distributed.get_world_size(), torch.distributed.get_rank()
        self.optimizers, self._dump_dir = optimizers, dump_dir
        self.device = optimizers[0].param_groups[0]["params"][0].device
        self.logs, self.log_every = [log] if log and self.rank == 0 else [], log_every

    def entries(self) -> Iterator[tuple[str, nn.Module]]:
        """The model or, if it has no forward, as a ModuleList has none, its outermost parts that have one."""
        waiting = [("", self.model)]
        for name, module in waiting:
            if type(module).forward is not nn.Module.forward:
                yield name, module
            else:
                waiting += [(f"{name}.{key}".lstrip("."), child) for key, child in module.named_children()]

    def call(self, module: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Detached, so that keeping it keeps no graph."""
        kind = self.device.type
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        return Call(module, args, kwargs, autocast)

    def folder(self) -> str | None:
        return self._dump_dir

    def stateful(self) -> list[Any]:
        return []

    def rerun(self, visit: Visit, tracer: Tracer) -> None:
        """The loss is out of reach, so the mean of each output stands in for it."""
        call: Call = visit.batch
        with tracer:
            with torch.autocast(self.device.type, call.autocast, enabled=call.autocast is not None):
                output = self.model.get_submodule(call.module)(*call.args, **call.kwargs)
            means = [tensor.real.float().mean() for tensor in tensors_in(output) if tensor.requires_grad]
            if means:
                sum(means[1:], means[0]).backward()
