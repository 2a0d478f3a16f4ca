"""What the figure of a result shows, as plain values that fit in `result.json`."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

BINS = 60


@dataclass(frozen=True)
class Curves:
    """The bound in nats at each validation. None stands where there is no finite value."""

    steps: list[int]
    training: list[float | None]  # the mean over the folds, and over the steps since the last validation
    validation: list[list[float | None]]  # one value a fold

    def append(self, step: int, training: float | None, validation: list[float]) -> None:
        self.steps.append(step)
        self.training.append(_finite(training))
        self.validation.append([_finite(bound) for bound in validation])

    def followed_by(self, later: "Curves") -> "Curves":
        """`later` counts its steps from where these end."""
        steps = [self.steps[-1] + step for step in later.steps[1:]]
        return Curves(self.steps + steps, self.training + later.training[1:], self.validation + later.validation[1:])

    @classmethod
    def side_by_side(cls, parts: Sequence["Curves"]) -> "Curves":
        """The folds of all parts. Where a part has no point of its own, its latest stands."""
        if len(parts) == 1:
            return parts[0]
        joined = cls([], [], [])
        for step in sorted({step for part in parts for step in part.steps}):
            latest = [(part, bisect(part.steps, step) - 1) for part in parts]
            training = [part.training[at] for part, at in latest for _ in part.validation[at]]
            validation = np.array([bound for part, at in latest for bound in part.validation[at]], float)
            joined.append(step, float(np.array(training, float).mean()), validation.tolist())
        return joined


@dataclass(frozen=True)
class ScoreHistogram:
    """How many held-out pairs have each score, in nats."""

    edges: list[float]
    true: list[int]
    shuffled: list[int]

    @classmethod
    def of(cls, true: np.ndarray, shuffled: np.ndarray) -> Self:
        edges = np.histogram_bin_edges(np.concatenate([true, shuffled]).round(6), BINS)
        counts = (np.histogram(scores.clip(edges[0], edges[-1]), edges)[0].tolist() for scores in (true, shuffled))
        return cls(edges.tolist(), *counts)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
