"""log mean exp, with the bias-corrected gradient of MINE (Belghazi et al., 2018, section 3.2).

    value     log m,  where m = (1/n) Σ exp(tᵢ)
    average   a ← (1 - α) a + α m,  held as log a
    gradient  exp(tᵢ) / (n a),  where the exact one is exp(tᵢ) / (n m)

The noisy m in the denominator biases the exact gradient of a small batch. The average is updated
before it is used, so the gradients never sum to more than 1/α.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.buffers import update_buffers
from mine.nn.reductions import as_weights, at_least_fp32, count_kept, gather, world_size


def _shifted_exp(scores: Tensor, keep: Tensor | None, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """exp(scores - peak) and the peak of the kept scores. This is the hot path: it allocates one matrix."""
    limits = torch.finfo(scores.dtype)
    kept = scores if keep is None else _drop(scores, keep)
    peak = kept.amax(dims, keepdim=True).clamp(min=limits.min)
    shifted = kept - peak if keep is None else kept.sub_(peak)
    # The floor, 1e-19 of the peak in fp32, is lost in rounding, and keeps slow denormals out of both passes.
    return shifted.clamp_min_(math.log(limits.tiny) / 2).exp_(), peak.squeeze(dims)


def _drop(scores: Tensor, keep: Tensor) -> Tensor:
    """-inf where `keep` is False. On a CPU, a ceiling of ±inf is several times faster than a choice for each entry."""
    if scores.is_cpu:
        return torch.minimum(scores, (as_weights(keep, scores.dtype) - 0.5) * math.inf)
    return scores.where(keep, -math.inf)


def _pool_ranks(peak: Tensor, total: Tensor, count: Tensor, lowest: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    peaks, totals, counts, lowests = gather(torch.stack([peak, total, count, lowest])).unbind(1)
    peak = peaks.amax(0)
    return peak, (totals * (peaks - peak).exp()).sum(0), counts.sum(0), lowests.amin(0)


class LogMeanExpFunction(torch.autograd.Function):
    """Returns log m, the next log a, and whether the batch is fit to enter the average.

    The axes of `log_average` are the first axes of `scores`; the rest are reduced. `alpha` broadcasts
    to them; as a scalar on the CPU it costs a GPU nothing. Where it is 1, or the average has not `started`, the
    gradient is exact. With no score kept, value and gradient are 0.
    """

    @staticmethod
    def forward(
        ctx: Any,
        scores: Tensor,
        keep: Tensor | None,
        log_average: Tensor,
        alpha: Tensor,
        across_ranks: bool,
        started: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        scores = at_least_fp32(scores)
        dims = tuple(range(log_average.dim() - scores.dim(), 0))
        keep = None if keep is None else keep.bool()
        exps, own_peak = _shifted_exp(scores, keep, dims)
        peak, total, count = own_peak, exps.sum(dims), count_kept(scores, keep, dims)
        # NaN and +inf show in the mean. -inf, harmless as exp is 0, takes a pass that the hot path is spared.
        lowest = scores.amin(dims) if keep is None else None
        if across_ranks:
            own_lowest = torch.zeros_like(peak) if lowest is None else lowest
            peak, total, count, lowest = _pool_ranks(peak, total, count, own_lowest)

        log_mean = peak + (total / count).log()
        updated = torch.logaddexp(log_average + torch.log1p(-alpha), log_mean + alpha.log())
        if started is not None:
            updated = updated.where(started, log_mean)
        usable = (log_mean if lowest is None else log_mean + lowest).abs() < math.inf
        slope = (own_peak - updated).exp() / (count / world_size() if across_ranks else count)
        if keep is not None:
            empty = count == 0
            log_mean, slope = log_mean.masked_fill(empty, 0), slope.masked_fill(empty, 0)
        ctx.save_for_backward(exps, slope)
        ctx.mark_non_differentiable(updated, usable)
        ctx.set_materialize_grads(False)
        return log_mean, updated, usable

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 6
        exps, slope = ctx.saved_tensors
        factor = (gradient * slope).reshape(slope.shape + (1,) * (exps.dim() - slope.dim()))
        return exps * factor, None, None, None, None, None


def log_mean_exp(scores: Tensor, keep: Tensor | None, leading: tuple[int, ...], across_ranks: bool = False) -> Tensor:
    """log mean exp with its exact gradient, over all axes but the first, whose shape is `leading`."""
    unused, alpha = scores.new_zeros(leading, dtype=torch.float32), torch.ones((), device="cpu")
    return LogMeanExpFunction.apply(scores, keep, unused, alpha, across_ranks, None)[0]


class EMALogMeanExp(nn.Module):
    """log mean exp of the scores, in fp32 at least, whose gradient divides by a moving average.

    The first batch starts the average, and only finite batches in training mode move it. In eval
    mode the gradient is exact.

    Args:
        alpha: α, the weight of the new batch, in (0, 1].
        copies: K independent averages, for scores of shape (K, ...). With None, all axes are reduced.
        synchronize: pool the scores of all ranks in training mode. Every rank must then make each call.

    Attributes:
        log_average: log a, of shape () or (K,).
        log_lag: log m - log a for the last batch. Far below 0, the gradient is muted.
    """

    expected_functions = (LogMeanExpFunction,)
    log_average: Tensor
    log_lag: Tensor
    started: Tensor

    def __init__(self, alpha: float = 0.01, *, copies: int | None = None, synchronize: bool = True) -> None:
        super().__init__()
        if not 0 < alpha <= 1:
            raise InputError(f"alpha is the weight of the new batch and must be in (0, 1], not {alpha}. Try 0.01.")
        self.alpha, self.synchronize = alpha, synchronize
        shape = () if copies is None else (copies,)
        self.register_buffer("log_average", at_least_fp32(torch.zeros(shape)))
        self.register_buffer("log_lag", torch.zeros_like(self.log_average))
        self.register_buffer("started", torch.zeros(shape, dtype=torch.bool))

    def forward(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        """`keep` is boolean, broadcasts to `scores`, and is False for the scores to leave out."""
        shape = self.log_average.shape
        if scores.shape[: len(shape)] != shape or scores.numel() == 0:
            expected = f"of shape ({shape[0]}, ...)" if shape else "of any shape"
            raise InputError(f"Expected at least one score, {expected}, but got shape {tuple(scores.shape)}.")
        if scores.dim() == len(shape):
            scores, keep = scores.unsqueeze(-1), None if keep is None else keep.unsqueeze(-1)
        if not self.training:
            return log_mean_exp(scores, keep, shape)

        alpha = torch.full((), self.alpha, dtype=self.log_average.dtype, device="cpu")
        across_ranks = self.synchronize and world_size() > 1
        log_mean, updated, usable = LogMeanExpFunction.apply(
            scores, keep, self.log_average, alpha, across_ranks, self.started
        )
        update_buffers(self, usable, log_average=updated, log_lag=log_mean.detach() - updated, started=usable)
        return log_mean

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keeps the average out of `.half()` and `.bfloat16()`, whose steps are coarser than α."""

        def without_narrowing(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.is_floating_point() and moved.itemsize < 4 else moved

        return super()._apply(without_narrowing, recurse)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"
