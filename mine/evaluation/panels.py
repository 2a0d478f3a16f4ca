"""Scores rows against each other in panels of bounded size, so that memory does not grow with the data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mine.model.features import Features
from mine.nn.critics import Critic

MIN_RIVALS = 128
EMBEDDED_VALUES = 2**18  # of one fold's inputs at a time, which bounds the encoders' memory


class Panel(NamedTuple):
    fold: int
    rows: np.ndarray  # (n,)
    scores: Tensor  # (n, n): T(xᵢ, yⱼ), with the true pairs on the diagonal. The reader may overwrite it
    own_weight: float  # of a true pair in the partition sum


@dataclass(frozen=True)
class Scorer:
    x: Features
    y: Features
    negatives: int  # no panel gives a row more
    block_size: int
    has_label: bool  # by which the folds are balanced
    units: np.ndarray | None  # (N,): each row's group or stretch of time, whose order the folds keep; else None

    def sparing(self, rivals: float) -> Self:
        """The same, with about this many negatives a row, if that is fewer."""
        return replace(self, negatives=min(self.negatives, 2 ** math.ceil(math.log2(max(rivals, MIN_RIVALS)))))

    def panels(self, critic: Critic, rows: Sequence[np.ndarray], size: int | None = None) -> Iterator[Panel]:
        """Deals each fold's rows out, so that every panel spans all of its groups, or all of its time."""
        size = min(size or self.negatives, self.negatives) + 1
        counts = [-(-len(own) // size) for own in rows]
        decks = rows if self.units is None else list(map(_shuffle_rounds, rows, counts))
        for index in range(max(counts)):
            dealt = [deck[index::count] for deck, count in zip(decks, counts, strict=True)]
            # The folds are scored as one batch, so the shorter ones repeat rows, which are then cut off.
            scores = self._score_all(critic, np.stack([np.resize(own, max(map(len, dealt))) for own in dealt]))
            for fold, own in enumerate(dealt):
                if index < counts[fold]:
                    # A fold holds each class in proportion, so its exact marginal includes a row's own label.
                    yield Panel(fold, own, scores[fold, : len(own), : len(own)], self.has_label / counts[fold])

    @torch.no_grad()
    def embed(self, critic: Critic, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """(folds, n) indices -> u and v, (folds, n, D)."""
        step = min(max(32, EMBEDDED_VALUES // max(self.x.row_values, self.y.row_values)), 1024)
        parts_of_rows = np.split(rows, range(step, rows.shape[1], step), axis=1)
        chunks = [critic.embed(self.x.take(own), self.y.take(own)) for own in parts_of_rows]
        u, v = (torch.cat(parts, 1) for parts in zip(*chunks, strict=True))
        return u, v

    @torch.no_grad()
    def _score_all(self, critic: Critic, rows: np.ndarray) -> Tensor:
        u, v = self.embed(critic, rows)
        scores = u.new_empty(*rows.shape, rows.shape[1], dtype=torch.float32)
        for block, own in zip(scores.split(self.block_size, 1), u.split(self.block_size, 1), strict=True):
            block.copy_(critic.score_all(own, v))
        return scores


def to_host(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Flat float64 copies, in one transfer. They are NumPy's own: small blocks kept from torch would pin the heap."""
    joined = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu().numpy().copy()
    return np.split(joined, np.cumsum([tensor.numel() for tensor in tensors[:-1]]))


def _shuffle_rounds(rows: np.ndarray, panels: int) -> np.ndarray:
    """Shuffles each round of the deal. A fixed stride would give one panel every "before" and another every "after"."""
    return rows[np.argsort(np.arange(len(rows)) // panels + np.random.default_rng(0).random(len(rows)))]
