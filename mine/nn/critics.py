"""Critics T(x, y). Each row is embedded once, and pairs are scored from the embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mine.errors import InputError
from mine.nn.bounds import Scores
from mine.nn.layers import MLP, Linear
from mine.nn.reductions import at_least_fp32


def shifted_rows(rows: int, shifts: int, device: torch.device) -> Tensor:
    """(B, 1 + shifts): each row's own index, then those of the rows after it, cyclically."""
    return (torch.arange(rows, device=device)[:, None] + torch.arange(shifts + 1, device=device)) % rows


class Critic(nn.Module):
    """The base of all critics. Embeddings are (..., B, D), where the leading axis, if any, is of copies."""

    def embed(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """u and v, one row for each row of x and of y."""
        raise NotImplementedError

    def score_all(self, u: Tensor, v: Tensor) -> Tensor:
        """(..., Bu, Bv): every row of u against every row of v."""
        raise NotImplementedError

    def score_matched(self, u: Tensor, v: Tensor) -> Tensor:
        """(..., B): row i of u against row i of v."""
        raise NotImplementedError

    def forward(self, x: Any, y: Any, negatives: int | None = None) -> Scores:
        """Scores each true pair, and against it all other rows, or the next `negatives` rows.

        Cyclic shifts, unlike a shuffle, never leave a true pair among the negatives.
        """
        u, v = self.embed(x, y)
        rows = u.shape[-2]
        if negatives is None or negatives >= rows - 1:
            scores = self.score_all(u, v)
            # The diagonal's backward pass fills a matrix, which costs a CPU more than scoring the true pairs again.
            positive = self.score_matched(u, v) if u.is_cpu else scores.diagonal(dim1=-2, dim2=-1)
            return Scores(positive, scores, ~torch.eye(rows, dtype=torch.bool, device=u.device))
        partners = shifted_rows(rows, negatives, u.device)
        scores = self.score_matched(u.repeat_interleave(negatives + 1, dim=-2), v.index_select(-2, partners.flatten()))
        positive, negative = scores.unflatten(-1, partners.shape).split([1, negatives], -1)
        return Scores(positive.squeeze(-1), negative)


def _encode(encoder: nn.Module, values: Tensor | tuple[Tensor, ...]) -> Tensor:
    """A tuple holds the encoder's arguments, such as sequences and their mask."""
    return encoder(*values) if isinstance(values, tuple) else encoder(values)


class SeparableCritic(Critic):
    """T = f(x) · g(y): B² scores from 2B passes. The product is in fp32 at least, since exp magnifies its error."""

    def __init__(self, x_encoder: nn.Module, y_encoder: nn.Module) -> None:
        super().__init__()
        self.x_encoder, self.y_encoder = x_encoder, y_encoder

    def embed(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        return at_least_fp32(_encode(self.x_encoder, x)), at_least_fp32(_encode(self.y_encoder, y))

    def score_all(self, u: Tensor, v: Tensor) -> Tensor:
        with torch.autocast(u.device.type, enabled=False):
            return u @ v.mT

    def score_matched(self, u: Tensor, v: Tensor) -> Tensor:
        return (u * v).sum(-1)


class JointCritic(Critic):
    """T = MLP([f(x), g(y)]), with `hidden` layers. The first is split by side, so it runs once a row."""

    def __init__(
        self,
        x_encoder: nn.Module,
        y_encoder: nn.Module,
        x_features: int,
        y_features: int,
        hidden: Sequence[int],
        copies: int | None = None,
    ) -> None:
        super().__init__()
        self.x_encoder, self.y_encoder = x_encoder, y_encoder
        self.x_layer = Linear(x_features, hidden[0], copies)
        self.y_layer = Linear(y_features, hidden[0], copies, bias=False)
        self.head = MLP(hidden[0], hidden[1:], 1, copies)

    def embed(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        return self.x_layer(_encode(self.x_encoder, x)), self.y_layer(_encode(self.y_encoder, y))

    def score_all(self, u: Tensor, v: Tensor) -> Tensor:
        return self.score_matched(u.unsqueeze(-2), v.unsqueeze(-3))

    def score_matched(self, u: Tensor, v: Tensor) -> Tensor:
        return at_least_fp32(self.head(nn.functional.silu(u + v)).squeeze(-1))


class PairCritic(nn.Module):
    """Scores a batch as `Critic` does, with any module that maps N rows of x and of y to N scores."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Any, y: Any, negatives: int | None = None) -> Scores:
        first = x[0] if isinstance(x, tuple) else x
        rows = len(first)
        shifts = rows - 1 if negatives is None else min(negatives, rows - 1)
        partners = shifted_rows(rows, max(shifts, 1), first.device)
        own = partners[:, :1].expand_as(partners)
        scores = self.module(_take(x, own.flatten()), _take(y, partners.flatten()))
        if scores.shape not in ((partners.numel(),), (partners.numel(), 1)):
            raise InputError(
                f"The critic must return one score a pair, of shape ({partners.numel()},), not {tuple(scores.shape)}."
            )
        scores = scores.reshape(partners.shape)
        return Scores(scores[:, 0], scores[:, 1:])


def _take(values: Tensor | tuple[Tensor, ...], rows: Tensor) -> Tensor | tuple[Tensor, ...]:
    if isinstance(values, tuple):
        return tuple(part.index_select(0, rows) for part in values)
    return values.index_select(0, rows)
