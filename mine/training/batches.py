"""Training batches. Each is a pure function of seed, step and rank, so a resumed run sees what it would have seen."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

MAX_BLOCK_STEPS = 40
BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**25}  # on a CPU, as many as stay in its cache

Batch = tuple[Tensor, Tensor]


class Rows(Protocol):
    """One side's inputs."""

    device: torch.device
    row_values: int  # that taking one row touches

    @property
    def is_resident(self) -> bool:
        """Whether all rows wait on the device, so that taking some costs next to nothing."""

    def take(self, rows: np.ndarray) -> Tensor:
        """(folds, B) indices -> (folds, B, ...), on the device."""


@dataclass
class RowOrder:
    """Walks through each fold's training rows in a new order every epoch. The ranks take turns."""

    rows: Sequence[np.ndarray]
    batch_size: int
    seed: int
    rank: int
    world_size: int
    _epochs: dict[int, tuple[int, np.ndarray]] = field(default_factory=dict)

    def at(self, step: int) -> np.ndarray:
        """(folds, B)."""
        size = min(self.batch_size, *map(len, self.rows))
        batch = []
        for fold, rows in enumerate(self.rows):
            epoch, position = divmod(step * self.world_size + self.rank, len(rows) // size)
            batch.append(self._shuffled(fold, epoch)[position * size : (position + 1) * size])
        return np.stack(batch)

    def _shuffled(self, fold: int, epoch: int) -> np.ndarray:
        if fold not in self._epochs or self._epochs[fold][0] != epoch:
            self._epochs[fold] = epoch, np.random.default_rng([self.seed, fold, epoch]).permutation(self.rows[fold])
        return self._epochs[fold][1]


@dataclass(frozen=True)
class Batches:
    """Takes the rows of many steps at once, so that an ordinary step neither gathers nor uploads anything."""

    x: Rows
    y: Rows
    order: RowOrder
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Batch]:
        step_values = self.order.at(self.steps.start).size * (self.x.row_values + self.y.row_values)
        length = min(max(1, BLOCK_VALUES[self.x.device.type] // step_values), MAX_BLOCK_STEPS)
        blocks = (self.steps[start : start + length] for start in range(0, len(self.steps), length))
        is_resident = self.x.is_resident and self.y.is_resident
        return chain.from_iterable(map(self._block, blocks) if is_resident else self._prefetch(blocks))

    def _block(self, steps: range) -> list[Batch]:
        rows = np.concatenate([self.order.at(step) for step in steps], 1)
        x, y = (side.take(rows).chunk(len(steps), 1) for side in (self.x, self.y))
        return list(zip(x, y, strict=True))

    def _prefetch(self, blocks: Iterable[range]) -> Iterator[list[Batch]]:
        with ThreadPoolExecutor(1) as worker:
            coming: deque[Future[list[Batch]]] = deque()
            for steps in blocks:
                coming.append(worker.submit(self._block, steps))
                if len(coming) > 1:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
