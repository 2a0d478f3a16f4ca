"""Leaves rows out of a batch without changing its shape, which would stall a GPU and break a compiled graph."""

import torch
from torch import Tensor

from mine.errors import InputError
from mine.nn.bounds import Scores
from mine.nn.critics import shifted_rows

PRIME = 2**31 - 1  # the square of a remainder fits in 64 bits


def shuffled(count: int, seed: Tensor) -> Tensor:
    """A permutation by a hash, which is the same on any device and leaves the user's random numbers alone."""
    keys = (torch.arange(count, device=seed.device) + (seed + 1) * count) * 48_271 % PRIME
    for _ in range(2):
        keys = (keys * keys + 1) % PRIME
    return keys.argsort(stable=True)


def checked_mask(x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor | None:
    """The rows that count, or None for all. A lone row has no mismatched pair, so it does not count."""
    if x.dim() == 0 or x.shape[:1] != y.shape[:1]:
        raise InputError(f"x and y must have one row a pair, but have shapes {tuple(x.shape)} and {tuple(y.shape)}.")
    if len(x) == 0:
        raise InputError("The batch is empty. To leave rows out, pass them all with mask=.")
    if mask is None:
        return x.new_zeros(1, dtype=torch.bool) if len(x) == 1 else None
    if not isinstance(mask, Tensor) or mask.shape != x.shape[:1] or mask.dtype != torch.bool:
        found = f"{mask.dtype} of shape {tuple(mask.shape)}" if isinstance(mask, Tensor) else type(mask).__name__
        raise InputError(f"mask must be a boolean tensor of shape ({len(x)},), not {found}.")
    return mask & (mask.sum() > 1)


def reordered(parts: tuple[Tensor, ...], order: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
    """The rows in `order`, with zeros where the (reordered) mask is False, so that no NaN reaches the critic."""
    if mask is None:
        return tuple(part.index_select(0, order) for part in parts)
    return tuple(part[order].masked_fill(~mask.reshape(-1, *[1] * (part.dim() - 1)), 0) for part in parts)


def only_rows(scores: Scores, mask: Tensor) -> Scores:
    """Keeps the pairs in which both rows count."""
    rows, negatives = scores.negative.shape[-2:]
    partner_counts = mask if negatives == rows else mask[shifted_rows(rows, negatives, mask.device)[:, 1:]]
    keep = mask[:, None] & partner_counts
    return Scores(scores.positive, scores.negative, keep if scores.keep is None else keep & scores.keep, mask)
