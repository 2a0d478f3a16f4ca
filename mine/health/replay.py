"""Runs a bad batch again to find the source of its NaN, and leaves no trace of having done so."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from mine.health.locate import clean, module_names, tensors_in
from mine.health.tracer import Tracer


@dataclass
class Visit:
    """A training batch, with the random state in which it began."""

    step: int
    batch_idx: int
    batch: Any
    random_state: dict[str, Tensor]


def random_state(device: torch.device) -> dict[str, Tensor]:
    if device.type == "cuda":
        return {"cpu": torch.get_rng_state(), "cuda": torch.cuda.get_rng_state(device)}
    return {"cpu": torch.get_rng_state()}


def _set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


def replay(trainer: Trainer, model: LightningModule, visit: Visit) -> str | None:
    """What made the NaN or infinity, as a clause, or None if this time there was none. The loss is not scaled."""
    given = {id(tensor): f"`{clean(name)}`" for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    tracer = Tracer(module_names(model), given | dict.fromkeys(map(id, tensors_in(visit.batch)), "the batch"))
    takes_index = len(signature(model.training_step).parameters) > 1
    with _undone(trainer, model), torch.compiler.set_stance("force_eager"), torch.enable_grad():
        _disarm(trainer, model)
        _set_random_state(visit.random_state, model.device)
        with trainer.precision_plugin.train_step_context(), tracer:
            output = model.training_step(*((visit.batch, visit.batch_idx) if takes_index else (visit.batch,)))
        loss = output.get("loss") if isinstance(output, dict) else output
        if model.automatic_optimization and isinstance(loss, Tensor):
            with tracer:
                loss.backward()
    return tracer.source


def _disarm(trainer: Trainer, model: LightningModule) -> None:
    """Shadow the methods through which a training step logs, calls hooks and updates. `_undone` removes these."""

    def nothing(*_: Any, **__: Any) -> None:
        pass

    vars(model).update(log=nothing, log_dict=nothing, manual_backward=lambda loss, *a, **k: loss.backward(*a, **k))
    vars(trainer.strategy).update(optimizer_step=lambda _, closure, *a, **k: closure())


@contextmanager
def _undone(trainer: Trainer, model: LightningModule) -> Iterator[None]:
    """Put back the weights, gradients, buffers, attributes, learning rates and random state."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    dictionaries = [vars(each) for each in (*model.modules(), *schedulers, trainer.strategy)]
    dictionaries += [module._buffers for module in model.modules()]
    dictionaries += [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    copies = [dict(each) for each in dictionaries]
    dense = [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.layout == torch.strided]
    tensors = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in dense]
    gradients = [(parameter, parameter.grad, parameter.requires_grad) for parameter in model.parameters()]
    state = random_state(model.device)
    model.zero_grad(set_to_none=True)
    try:
        yield
    finally:
        for dictionary, copy in zip(dictionaries, copies, strict=True):
            dictionary.clear()
            dictionary.update(copy)
        for tensor, value in tensors:
            if not torch.equal(tensor.cpu(), value):  # an expanded or read-only buffer cannot be written
                tensor.data.copy_(value)
        for parameter, gradient, trainable in gradients:
            parameter.grad = gradient
            parameter.requires_grad_(trainable)
        _set_random_state(state, model.device)
