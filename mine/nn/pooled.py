"""The Donsker-Varadhan bound over many batches, in nats: mean T - ln Z, with one partition sum Z for all.

    Z = (Σ exp T over the mismatched pairs + exp mean T) / (their number + 1)

A mean of each batch's own bound would be too high, since the logarithm is concave. One typical true pair joins the
sum, so that the bound cannot exceed the log of the number of mismatched pairs.
"""

import math

import torch
from torch import Tensor

from mine.nn.bounds import Scores
from mine.nn.reductions import at_least_fp32, gather


class PooledBound:
    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    def add(self, scores: Scores) -> None:
        positive, negative = (at_least_fp32(part.detach()) for part in scores[:2])
        rows = torch.ones_like(positive, dtype=torch.bool) if scores.rows is None else scores.rows
        keep = torch.ones_like(negative, dtype=torch.bool) if scores.keep is None else scores.keep.expand_as(negative)
        log_sum = negative.where(keep, -math.inf).flatten().logsumexp(0)
        self._batches.append(torch.stack([positive.where(rows, 0).sum(), rows.sum(), keep.sum(), log_sum]))

    def value(self, device: torch.device, across_ranks: bool) -> Tensor:
        """All ranks must call this together, if it is `across_ranks`."""
        sums = _total(torch.stack([torch.tensor([0, 0, 0, -math.inf], device=device), *self._batches]))
        true, rows, negatives, log_sum = _total(gather(sums)) if across_ranks else sums
        mean = true / rows
        return mean - log_partition(log_sum, negatives, mean)


def log_partition(log_sum: Tensor, negatives: Tensor, mean_true: Tensor) -> Tensor:
    """ln Z, from ln Σ exp T over the mismatched pairs, their number, and the true pairs' mean T."""
    return torch.logaddexp(log_sum, mean_true) - negatives.log1p()


def _total(sums: Tensor) -> Tensor:
    return torch.cat([sums[:, :3].sum(0), sums[:, 3:].logsumexp(0)])
