"""A small joint network that corrects a frozen separable critic S = u · v.

    T(x, y) = S(x, y) + h(scaled differences and sums of the leading components of u and v, and S)

S is a Gaussian bump around the true pairs. h gives it the edges, skew and tails of the noise, which a product of two
encoders would need hundreds of components to draw.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mine.nn.bounds import Scores
from mine.nn.critics import Critic
from mine.nn.layers import Linear

COMPONENTS = 6
FAINT_COMPONENT = 0.3  # of S's mean, in nats. Components that give less reach h scaled down
MAX_CORRECTION = 3.0  # nats, so that h cannot run wild where S left it no pairs to learn from
SPAN = 30.0  # nats below the best true pair. Lower scores are raised to it, which keeps exp clear of denormals
PAIRS_AT_ONCE = {"cpu": 2**13, "cuda": 2**22}  # on a CPU, as many as stay in its cache


class CorrectedCritic(Critic):
    """Embeddings are those of `base`, (copies, B, width), followed by each side's share of h's first layer.

    h starts at exactly 0. Call `standardise` before training.
    """

    x_map: Tensor
    y_map: Tensor
    offset: Tensor
    centre: Tensor

    def __init__(self, base: Critic, width: int, hidden: Sequence[int], copies: int) -> None:
        super().__init__()
        self.base = base.requires_grad_(False).eval()
        self.width, inputs = width, 2 * min(COMPONENTS, width)
        self.register_buffer("x_map", torch.zeros(copies, width, inputs))
        self.register_buffer("y_map", torch.zeros(copies, width, inputs))
        self.register_buffer("offset", torch.zeros(copies, 1, inputs))
        self.register_buffer("centre", torch.zeros(copies, 1))
        self.first = Linear(inputs + 1, hidden[0], copies)  # its last input is S
        self.layers = nn.ModuleList(Linear(before, after, copies) for before, after in pairwise(hidden))
        self.output = nn.Parameter(torch.zeros(copies, 1, hidden[-1]))

    def standardise(self, u: Tensor, v: Tensor) -> None:
        """Fixes h's inputs from the base's embeddings of true pairs, (copies, N, width)."""
        self.centre.copy_(self.base.score_matched(u, v).median(1, keepdim=True).values)
        (u_scale, u_mean), (v_scale, v_mean) = (torch.std_mean(side, 1, keepdim=True) for side in (u, v))
        gains = ((u - u_mean) * (v - v_mean)).mean(1, keepdim=True).clamp(min=0)
        u_scale, v_scale = u_scale.clamp(min=1e-6), v_scale.clamp(min=1e-6)
        spread = ((u - u_mean) / u_scale - (v - v_mean) / v_scale).std(1, keepdim=True).clamp(min=1e-3)
        leading = gains.squeeze(1).topk(self.offset.shape[-1] // 2).indices
        sums = nn.functional.one_hot(leading, self.width).mT * (gains / (gains + FAINT_COMPONENT)).sqrt().mT
        self.x_map.copy_(torch.cat([sums / spread.mT, sums / 2], -1) / u_scale.mT)
        self.y_map.copy_(torch.cat([-sums / spread.mT, sums / 2], -1) / v_scale.mT)
        self.offset.copy_(-u_mean @ self.x_map - v_mean @ self.y_map)

    def embed(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        u, v = self.base.embed(x, y)
        with torch.autocast(u.device.type, enabled=False):
            x_share = self.first(nn.functional.pad(u @ self.x_map + self.offset, (0, 1)))
            return torch.cat([u, x_share], -1), torch.cat([v, v @ self.y_map @ self.first.weight[:, :-1]], -1)

    def score_matched(self, u: Tensor, v: Tensor) -> Tensor:
        (u, x_share), (v, y_share) = self._parts(u), self._parts(v)
        scores = self.base.score_matched(u, v)
        return scores + self._correction(x_share + y_share, scores)

    def score_all(self, u: Tensor, v: Tensor) -> Tensor:
        (u, x_share), (v, y_share) = self._parts(u), self._parts(v)
        scores = self.base.score_all(u, v)
        rows = max(1, PAIRS_AT_ONCE[u.device.type] // scores[:, 0].numel())
        corrections = [
            self._correction((x_rows.unsqueeze(2) + y_share.unsqueeze(1)).flatten(1, 2), block.flatten(1))
            for x_rows, block in zip(x_share.split(rows, 1), scores.split(rows, 1), strict=True)
        ]
        return scores + torch.cat(corrections, 1).view_as(scores)

    def forward(self, x: Any, y: Any, negatives: int | None = None) -> Scores:
        """Scores for a Donsker-Varadhan bound, in which h sees only `negatives` mismatched pairs a row.

        They are drawn in proportion to exp S, so that  mean exp T = mean exp S · E[exp h].
        """
        if negatives is None:
            return super().forward(x, y)
        (u, x_share), (v, y_share) = map(self._parts, self.embed(x, y))
        scores, rows = self.base.score_all(u, v), u.shape[1]
        true = scores.diagonal(dim1=1, dim2=2)
        pairs, log_partition = draw_mismatched(scores, rows * negatives)
        shares = torch.cat([x_share + y_share, _take(x_share, pairs // rows) + _take(y_share, pairs % rows)], 1)
        corrections = self._correction(shares, torch.cat([true, scores.flatten(1).gather(1, pairs)], 1))
        positive, negative = corrections.split([rows, rows * negatives], 1)
        return Scores(true + positive, (log_partition + negative).unflatten(1, (rows, negatives)))

    def _parts(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        return embeddings[..., : self.width].detach(), embeddings[..., self.width :]

    def _correction(self, shares: Tensor, scores: Tensor) -> Tensor:
        """h, (copies, P), from each pair's S and its summed `shares`, which it overwrites. ReLU's kinks make edges."""
        height = ((scores - self.centre) / 2).clamp(-3, 3).unsqueeze(-1)
        hidden = shares.addcmul_(height, self.first.weight[:, -1:]).relu_()
        for layer in self.layers:
            hidden = layer(hidden).relu_()
        # Not a matrix product: its backward is an outer product, which CUDA builds of torch hand to a C compiler.
        return (hidden * self.output).sum(-1).clamp(max=MAX_CORRECTION)


def _take(values: Tensor, rows: Tensor) -> Tensor:
    """(copies, B, F) and (copies, P) -> (copies, P, F)."""
    return values.gather(1, rows.unsqueeze(-1).expand(-1, -1, values.shape[-1]))


def draw_mismatched(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Systematic sampling of the off-diagonal of `scores` (copies, B, B), in proportion to exp of each.

    Returns flat indices (copies, count), and the log of the mean weight (copies, 1). No pair counts for more than the
    best true pair, so that a wild one cannot take every draw.
    """
    rows = scores.shape[1]
    top = scores.diagonal(dim1=1, dim2=2).amax(1, keepdim=True)
    weights = (scores.flatten(1) - top).clamp_(-SPAN, 0).exp_()
    weights[:, :: rows + 1] = 0
    cumulative = weights.cumsum_(1)
    total = cumulative[:, -1:]
    marks = (torch.arange(count, device=scores.device) + torch.rand_like(total)) * (total / count)
    pairs = torch.searchsorted(cumulative, marks, right=True).clamp_(max=rows * rows - 2)
    return pairs, top + total.log() - math.log(rows * (rows - 1))
