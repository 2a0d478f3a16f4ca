"""A named distribution of pairs, with its true mutual information."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mine.errors import InputError

Sample = tuple[np.ndarray, np.ndarray]
Map = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Task:
    """`sample` draws pairs (x, y), and `mi` is their true mutual information in nats."""

    name: str
    _draw: Callable[[np.random.Generator, int], Sample] = field(repr=False)
    _truth: Callable[[], float] = field(repr=False)

    @cached_property
    def mi(self) -> float:
        return float(self._truth())

    def sample(self, rows: int, seed: int = 0) -> Sample:
        """Independent rows: numbers as (rows, columns), labels as (rows,), images as (rows, 1, height, width).

        The seed picks the rows and never the distribution, so a critic fitted on one seed can score another.
        """
        if rows < 1 or seed < 0:
            raise InputError(f"A task needs rows >= 1 and seed >= 0, but got rows={rows} and seed={seed}.")
        return self._draw(np.random.default_rng(seed), rows)


def unchanged(values: np.ndarray) -> np.ndarray:
    return values


def mapped(name: str, base: Task, x_map: Map, y_map: Map) -> Task:
    """`base` seen through a one-to-one map on each side, which keeps its mutual information."""

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        x, y = base._draw(rng, rows)
        return x_map(x), y_map(y)

    return Task(name, draw, lambda: base.mi)
