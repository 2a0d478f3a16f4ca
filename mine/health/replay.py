"""Runs a bad batch again to find the source of its NaN, and leaves no trace of having done so."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mine.health.locate import clean, module_names, tensors_in
from mine.health.loop import Loop, Visit
from mine.health.tracer import Tracer


def random_state(device: torch.device) -> dict[str, Tensor]:
    if device.type == "cuda":
        return {"cpu": torch.get_rng_state(), "cuda": torch.cuda.get_rng_state(device)}
    return {"cpu": torch.get_rng_state()}


def _set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


def replay(loop: Loop, visit: Visit) -> str | None:
    """What made the NaN or infinity, as a clause, or None if this time there was none. The loss is not scaled."""
    model = loop.model
    given = {id(tensor): f"`{clean(name)}`" for name, tensor in (*model.named_parameters(), *model.named_buffers())}
    tracer = Tracer(module_names(model), given | dict.fromkeys(map(id, tensors_in(visit.batch)), "the batch"))
    with _undone(loop), torch.compiler.set_stance("force_eager"), torch.enable_grad():
        _set_random_state(visit.random_state, loop.device)
        loop.rerun(visit, tracer)
    return tracer.source


@contextmanager
def _undone(loop: Loop) -> Iterator[None]:
    """Put back the weights, gradients, buffers, attributes, learning rates and random state."""
    model = loop.model
    dictionaries = [vars(each) for each in (*model.modules(), *loop.stateful())]
    dictionaries += [group for optimizer in loop.optimizers for group in optimizer.param_groups]
    copies = [dict(each) for each in dictionaries]
    buffers = [(module, *named) for module in model.modules() for named in module.named_buffers(recurse=False)]
    dense = [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.layout == torch.strided]
    tensors = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in dense]
    gradients = [(parameter, parameter.grad, parameter.requires_grad) for parameter in model.parameters()]
    state = random_state(loop.device)
    model.zero_grad(set_to_none=True)
    try:
        yield
    finally:
        for dictionary, copy in zip(dictionaries, copies, strict=True):
            dictionary.clear()
            dictionary.update(copy)
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        for tensor, value in tensors:
            if not torch.equal(tensor.cpu(), value):  # an expanded or read-only buffer cannot be written
                tensor.data.copy_(value)
        for parameter, gradient, trainable in gradients:
            parameter.grad = gradient
            parameter.requires_grad_(trainable)
        _set_random_state(state, loop.device)
