"""Training batches. Each is a pure function of seed, step and rank, so a resumed run sees what it would have seen."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mine.model.features import Features

PREFETCHED = 2

Batch = tuple[Tensor, Tensor]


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
        for fold, own in enumerate(self.rows):
            epoch, position = divmod(step * self.world_size + self.rank, len(own) // size)
            batch.append(self._shuffled(fold, epoch)[position * size : (position + 1) * size])
        return np.stack(batch)

    def _shuffled(self, fold: int, epoch: int) -> np.ndarray:
        if fold not in self._epochs or self._epochs[fold][0] != epoch:
            self._epochs[fold] = epoch, np.random.default_rng([self.seed, fold, epoch]).permutation(self.rows[fold])
        return self._epochs[fold][1]


@dataclass(frozen=True)
class Batches:
    """Indexes the features directly: at this size a DataLoader would cost as much as the step."""

    x: Features
    y: Features
    order: RowOrder
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._batch, self.steps) if self.x.is_resident and self.y.is_resident else self._prefetch()

    def _batch(self, step: int) -> Batch:
        rows = self.order.at(step)
        return self.x.take(rows), self.y.take(rows)

    def _prefetch(self) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as worker:
            coming: deque[Future[Batch]] = deque()
            for step in self.steps:
                coming.append(worker.submit(self._batch, step))
                if len(coming) > PREFETCHED:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
