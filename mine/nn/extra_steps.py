"""An optimizer step for some weights only, which leaves the user's own backward pass as it was."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.reductions import world_size


def step_only(
    parameters: Sequence[nn.Parameter], loss: Tensor, optimizer: torch.optim.Optimizer, across_ranks: bool
) -> None:
    """Descends `loss` in `parameters` alone. Gradients accumulated so far stay, and a non-finite step is skipped."""
    optimizer = getattr(optimizer, "optimizer", optimizer)  # Lightning's wrapper would count and unscale the step
    accumulated = {weight: weight.grad for group in optimizer.param_groups for weight in group["params"]}
    if any(weight not in accumulated for weight in parameters):
        raise InputError("The optimizer does not hold the critic's weights. Give it loss_fn.parameters() too.")

    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    if across_ranks:  # DDP averages only what .backward() computes
        dist.all_reduce(flat.div_(world_size()))
    if not flat.isfinite().all():
        return

    optimizer.zero_grad(set_to_none=True)
    for weight, gradient in zip(parameters, flat.split([weight.numel() for weight in parameters]), strict=True):
        weight.grad = torch.empty_like(weight).copy_(gradient.view_as(weight))
    optimizer.step()
    for weight, gradient in accumulated.items():
        weight.grad = gradient
