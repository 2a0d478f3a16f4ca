"""Runs a critic on any rows, a bounded number at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mine.estimators.critic.inputs import Inputs
from mine.estimators.limits import rows_at_once
from mine.nn.critics import Critic
from mine.statistics.blocks import Blocking, ScoreBlock


@dataclass(frozen=True)
class Scorer:
    x: Inputs
    y: Inputs
    blocking: Blocking
    block_size: int  # rows that meet all the others at once

    def with_about(self, negatives: float) -> Self:
        return replace(self, blocking=self.blocking.with_about(negatives))

    def blocks(self, critic: Critic, rows: Sequence[np.ndarray]) -> Iterator[ScoreBlock]:
        return self.blocking.blocks(partial(self.score_all, critic), rows)

    @torch.no_grad()
    def embed(self, critic: Critic, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """(copies, n) indices -> u and v, (copies, n, D)."""
        step = min(rows_at_once(max(self.x.row_values, self.y.row_values)), 1024)
        chunks = np.split(rows, range(step, rows.shape[1], step), axis=1)
        embedded = [critic.embed(self.x.take(chunk), self.y.take(chunk)) for chunk in chunks]
        u, v = (torch.cat(parts, 1) for parts in zip(*embedded, strict=True))
        return u, v

    @torch.no_grad()
    def score_all(self, critic: Critic, rows: np.ndarray) -> Tensor:
        """(copies, n) indices -> (copies, n, n)."""
        u, v = self.embed(critic, rows)
        scores = u.new_empty(*rows.shape, rows.shape[1], dtype=torch.float32)
        for block, part in zip(scores.split(self.block_size, 1), u.split(self.block_size, 1), strict=True):
            block.copy_(critic.score_all(part, v))
        return scores
