"""Means over the kept entries of a batch, taken across all ranks when asked.

Across ranks, each rank gets the global value, and `world size` times its own part of the gradient.
DDP's mean of the gradients is then what one process would get from all the entries.
"""

import torch
import torch.distributed as dist
from torch import Tensor


def at_least_fp32(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def as_weights(keep: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask as 0s and 1s. On a CPU, bytes convert five times as fast as booleans."""
    return keep.bool().view(torch.uint8).to(dtype)


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(local: Tensor) -> Tensor:
    """Every rank's tensor along a new first axis, without gradient."""
    table = local.new_zeros(world_size(), *local.shape)
    table[dist.get_rank()] = local.detach()
    dist.all_reduce(table)  # the one collective that every backend and torch.compile support
    return table


def count_kept(values: Tensor, keep: Tensor | None, dims: tuple[int, ...]) -> Tensor:
    """How many entries along the last `dims` count, given a `keep` of 0 and 1 that broadcasts to `values`."""
    leading, trailing = values.shape[: -len(dims)], values.shape[-len(dims) :]
    if keep is None:
        return values.new_full(leading, trailing.numel())
    keep = keep.view(torch.uint8) if keep.dtype == torch.bool else keep
    return keep.expand(*keep.shape[: -len(dims)], *trailing).sum(dims, dtype=values.dtype).expand(leading)


def masked_mean(values: Tensor, keep: Tensor | None, dims: tuple[int, ...], across_ranks: bool) -> Tensor:
    """The mean along the last `dims` of the finite `values` where `keep` holds; 0 if there are none."""
    if keep is None and not across_ranks:
        return values.mean(dims)
    weights = None if keep is None else as_weights(keep, values.dtype)
    total = (values if weights is None else values * weights).sum(dims)
    count = count_kept(values, weights, dims)
    if across_ranks:
        everyone, count = gather(torch.stack([total, count])).sum(0)
        total = everyone + world_size() * (total - total.detach())
    return total / count.clamp(min=1)
