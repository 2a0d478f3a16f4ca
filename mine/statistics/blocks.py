"""Scores rows against each other in blocks of bounded size, so that memory does not grow with the data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

MIN_NEGATIVES = 128

# Rows (folds, n) -> (folds, n, n), in nats: entry [k, i, j] is fold k's score of the x of its row i with the y of its
# row j. The best score is the log density ratio ln p(x, y) / p(x) p(y), plus any constant.
Score = Callable[[np.ndarray], Tensor | np.ndarray]


class ScoreBlock(NamedTuple):
    fold: int
    rows: np.ndarray  # (n,)
    scores: Tensor  # (n, n): T(xᵢ, yⱼ), with the true pairs on the diagonal. The reader may overwrite it
    own_weight: float  # of a true pair in the partition sum


@dataclass(frozen=True)
class Blocking:
    negatives: int  # no block gives a row more
    is_stratified: bool  # whether the folds are balanced by a label
    units: np.ndarray | None  # (N,): each row's group or stretch of time, whose order the folds keep; else None

    def with_about(self, negatives: float) -> Self:
        """The same, with about this many negatives a row, if that is fewer."""
        wanted = 2 ** math.ceil(math.log2(max(negatives, MIN_NEGATIVES)))
        return replace(self, negatives=min(self.negatives, wanted))

    def blocks(self, score: Score, rows: Sequence[np.ndarray], size: int | None = None) -> Iterator[ScoreBlock]:
        """Deals each fold's rows out, so that every block spans all of its groups, or all of its time."""
        size = min(size or self.negatives, self.negatives) + 1
        counts = [-(-len(own) // size) for own in rows]
        decks = rows if self.units is None else list(map(_shuffle_rounds, rows, counts))
        for index in range(max(counts)):
            dealt = [deck[index::count] for deck, count in zip(decks, counts, strict=True)]
            # The folds are scored as one batch, so the shorter ones repeat rows, which are then cut off.
            scores = torch.as_tensor(score(np.stack([np.resize(own, max(map(len, dealt))) for own in dealt])))
            for fold, own in enumerate(dealt):
                if index < counts[fold]:
                    # A fold holds each class in proportion, so its exact marginal includes a row's own label.
                    yield ScoreBlock(fold, own, scores[fold, : len(own), : len(own)], self.is_stratified / counts[fold])


def to_host(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Flat float64 copies, in one transfer. They are NumPy's own: small blocks kept from torch would pin the heap."""
    joined = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu().numpy().copy()
    return np.split(joined, np.cumsum([tensor.numel() for tensor in tensors[:-1]]))


def _shuffle_rounds(rows: np.ndarray, blocks: int) -> np.ndarray:
    """Shuffles each round of the deal. A fixed stride would give one block every "before" and another every "after"."""
    return rows[np.argsort(np.arange(len(rows)) // blocks + np.random.default_rng(0).random(len(rows)))]
