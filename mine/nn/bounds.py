"""Bounds on mutual information, in nats, from a critic's scores T of true and of mismatched pairs.

All but CLUB are lower bounds. P is the mean over true pairs and Q the mean over mismatched ones.
Each bound's surrogate is highest at T = log p(x, y) / (p(x) p(y)) + a constant,
so a critic trained by one can be scored by another.
Poole et al., "On variational bounds of mutual information" (2019), derive and compare most of them.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mine.errors import InputError
from mine.nn.ema import EMALogMeanExp, log_mean_exp
from mine.nn.reductions import at_least_fp32, masked_mean, world_size


class Scores(NamedTuple):
    """A critic's scores on a batch of B rows, with or without a first axis of copies.

    With all pairs, K = B and negative[i, j] = T(xᵢ, yⱼ), and `keep` leaves out the diagonal.
    With K < B cyclic shifts, negative[i, j] = T(xᵢ, y at (i + j + 1) mod B).
    """

    positive: Tensor  # (..., B)
    negative: Tensor  # (..., B, K)
    keep: Tensor | None = None  # the negatives that count: boolean, broadcasts to `negative`
    rows: Tensor | None = None  # the positives that count: boolean, (B,)


class Objective(NamedTuple):
    surrogate: Tensor  # ascend this; () or (copies,)
    value: Tensor  # the bound on this batch in nats, detached; the same shape


class Bound(nn.Module):
    """Turns `Scores` into an `Objective`, in fp32 at least.

    In training mode P and Q run over the pairs of all ranks, unless `synchronize` is False.
    """

    def __init__(self, copies: int | None = None, synchronize: bool = True) -> None:
        super().__init__()
        self.copies, self.synchronize = copies, synchronize

    def forward(self, scores: Scores) -> Objective:
        positive, negative, keep, rows = scores
        surrogate, value = self.evaluate(Scores(at_least_fp32(positive), at_least_fp32(negative), keep, rows))
        return Objective(surrogate, value.detach())

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """The surrogate and the value."""
        raise NotImplementedError

    def across_ranks(self) -> bool:
        return self.training and self.synchronize and world_size() > 1

    def _p(self, values: Tensor, scores: Scores) -> Tensor:
        return masked_mean(values, scores.rows, (-1,), self.across_ranks())

    def _q(self, values: Tensor, scores: Scores) -> Tensor:
        return masked_mean(values, scores.keep, (-2, -1), self.across_ranks())

    def _log_q_exp(self, values: Tensor, scores: Scores) -> Tensor:
        return log_mean_exp(values, scores.keep, values.shape[:-2], self.across_ranks())


class MINE(Bound):
    """P[T] - log Q[exp T], with the gradient corrected by a moving average (Belghazi et al., 2018)."""

    def __init__(self, copies: int | None = None, synchronize: bool = True, alpha: float = 0.01) -> None:
        super().__init__(copies, synchronize)
        self.log_partition = EMALogMeanExp(alpha, copies=copies, synchronize=synchronize)

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        value = self._p(scores.positive, scores) - self.log_partition(scores.negative, scores.keep)
        return value, value


class DonskerVaradhan(Bound):
    """P[T] - log Q[exp T], with the gradient of the batch alone."""

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        value = self._p(scores.positive, scores) - self._log_q_exp(scores.negative, scores)
        return value, value


class NWJ(Bound):
    """P[T] - Q[exp(T - 1)] (Nguyen, Wainwright and Jordan, 2010), written as P[T - 1] - (Q[exp(T - 1)] - 1)."""

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        value = self._p(scores.positive - 1, scores) - self._log_q_exp(scores.negative - 1, scores).expm1()
        return value, value


class JensenShannon(Bound):
    """Ascends -P[softplus(-T)] - Q[softplus(T)], which never explodes. The value is P[T] - log Q[exp T]."""

    clip = math.inf

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        surrogate = -self._p(softplus(-scores.positive), scores) - self._q(softplus(scores.negative), scores)
        clipped = scores.negative.detach().clamp(-self.clip, self.clip)
        return surrogate, self._p(scores.positive.detach(), scores) - self._log_q_exp(clipped, scores)


class SMILE(JensenShannon):
    """Trains as Jensen-Shannon. The value is P[T] - log Q[exp clip(T, -τ, τ)] (Song and Ermon, 2020).

    Clipping at τ = `clip` lowers the variance, and the value is then no longer a strict bound.
    """

    def __init__(self, copies: int | None = None, synchronize: bool = True, clip: float = 5.0) -> None:
        super().__init__(copies, synchronize)
        if not clip > 0:
            raise InputError(f"SMILE's clip must be above 0, not {clip}. Try 5.")
        self.clip = clip


class InfoNCE(Bound):
    """P[T - log mean exp of T and its rivals] (van den Oord et al., 2018), at most log(1 + rivals).

    It is the mean of two: with the rivals that share the pair's x, and with those that share its y.
    Either alone would leave a function of one variable free in T.
    """

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        positive, negative, keep, _ = scores
        if keep is None:
            keep = negative.new_ones(negative.shape[-2:], dtype=torch.bool)
        keep = keep.expand(*keep.shape[:-2], *negative.shape[-2:])
        same_x = _contrast(positive, negative, keep)
        same_y = _contrast(positive, _by_y(negative), _by_y(keep))
        value = self._p((same_x + same_y) / 2, scores)
        return value, value


class CLUB(InfoNCE):
    """P[T] - Q[T], an upper bound as far as T is right (Cheng et al., 2020).

    The paper's T is log q(y | x). Terms in x or y alone cancel, so any T that InfoNCE has trained serves, and y need
    not be Gaussian. A critic that has not learned yet gives too little, and then the value bounds nothing.
    """

    def evaluate(self, scores: Scores) -> tuple[Tensor, Tensor]:
        return super().evaluate(scores)[0], self.upper(scores)

    def upper(self, scores: Scores) -> Tensor:
        return self._p(at_least_fp32(scores.positive), scores) - self._q(at_least_fp32(scores.negative), scores)


def _contrast(positive: Tensor, rivals: Tensor, keep: Tensor) -> Tensor:
    rivals = rivals.masked_fill(~keep, -math.inf)
    log_chance = torch.cat([positive.unsqueeze(-1), rivals], -1).log_softmax(-1)[..., 0]
    return log_chance + keep.sum(-1).to(positive.dtype).log1p()


def _by_y(negative: Tensor) -> Tensor:
    """Rearranges (..., B, K) so that row i holds the pairs with yᵢ."""
    rows, shifts = negative.shape[-2:]
    if shifts == rows:
        return negative.mT
    steps = torch.arange(rows, device=negative.device)
    return negative.gather(-2, ((steps[:, None] - steps[:shifts] - 1) % rows).expand(negative.shape))


BOUNDS: dict[str, type[Bound]] = {
    "mine": MINE,
    "dv": DonskerVaradhan,
    "nwj": NWJ,
    "infonce": InfoNCE,
    "smile": SMILE,
    "js": JensenShannon,
}


def make_bound(name: str, copies: int | None = None, **options: Any) -> Bound:
    """The lower bound of that name. All take `synchronize`; mine takes `alpha`, and smile `clip`."""
    if name not in BOUNDS:
        problem = f"There is no bound named {name!r}."
        if name == "club":
            problem = "club is no lower bound, and serves only in MILoss(bound='club', goal='minimize')."
        raise InputError(f"{problem} Choose one of: {', '.join(BOUNDS)}.")
    return BOUNDS[name](copies, **options)
