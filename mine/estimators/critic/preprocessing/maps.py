"""The fitted maps from a variable's rows to the critic's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Table, Variable, store_of
from mine.estimators.critic.preprocessing.canonical import Projection
from mine.estimators.critic.preprocessing.columns import MAX_INDICATORS, Cells, ColumnMap, indicators

CPU = torch.device("cpu")


@dataclass(frozen=True)
class RawMap:
    """The columns as they are, with categories one-hot."""

    classes: tuple[int, ...]

    def __call__(self, cells: Cells) -> Tensor:
        return torch.cat([cells.numbers.float(), *indicators(cells, self.classes)], 1)


@dataclass(frozen=True)
class RankMap:
    """The columns Gaussianised, with categories one-hot."""

    columns: ColumnMap

    def __call__(self, cells: Cells) -> Tensor:
        columns = self.columns(cells)
        return torch.cat([columns.normal, *columns.indicators], 1)


@dataclass(frozen=True)
class StartMap:
    """The inputs of the residual critic: the start's coordinates, then the columns."""

    columns: ColumnMap
    start: Projection
    gates: Tensor  # (continuous columns,): small for those that seem not to matter
    width: int  # to which the start is padded with zeros, since all folds must have one shape

    def __call__(self, cells: Cells) -> Tensor:
        columns = self.columns(cells)
        start = self.start(columns)
        padding = start.new_zeros(len(start), self.width - start.shape[1])
        unused = sum(min(self.columns.classes[at], MAX_INDICATORS) for at in self.columns.as_numbers)
        blank = start.new_zeros(len(start), unused)  # other folds may have indicators here
        return torch.cat([start, padding, columns.continuous * self.gates, *columns.indicators, blank], 1)


@dataclass(frozen=True)
class ChannelMap:
    """Standardises each channel of images or sequences. NaN padding stays NaN."""

    mean: Tensor  # (C, 1, ...) float64
    scale: Tensor

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        axes = (0, *range(2, values.ndim))
        mean = torch.tensor(np.nanmean(values, axes, np.float64, keepdims=True))[0]
        scale = torch.tensor(np.nanstd(values, axes, np.float64, keepdims=True))[0]
        return cls(mean, scale.where(scale > 0, 1.0))

    def __call__(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.scale).float()


@dataclass(frozen=True)
class CodeMap:
    """A label's codes, of shape (N,)."""

    def __call__(self, cells: Cells) -> Tensor:
        return cells.codes[:, 0]


TableMap = RawMap | RankMap | StartMap | CodeMap
Map = TableMap | ChannelMap
SharedMap = RawMap | CodeMap | ChannelMap  # the same for all folds, so what it gives is held once


@dataclass(frozen=True)
class Preprocessing:
    """All that is fitted before the first step, for each copy of the critic."""

    x: Sequence[Map]
    y: Sequence[Map]
    correlations: Tensor  # (copies, components) of the Gaussian start
    input_noise: Tensor  # (copies, features of x), or (copies, 0): its size in training against a label
    gaussian_mi: Sequence[float]  # nats. What canonical correlation of the ranked columns finds on the test rows
    design_effects: Sequence[float]  # how many rows are worth one independent row; 1 where that was not measured


def transform(
    maps: Sequence[Map], variable: Variable, rows: np.ndarray, device: torch.device = CPU
) -> Iterator[Tensor]:
    """The critic's inputs for these rows, by each of the maps, which are on `device`. The rows are sent there once."""
    raw: Any = Cells.of(variable, rows) if isinstance(variable, Table) else _values(variable, rows)
    raw = raw.to(device)
    return (fitted(raw) for fitted in maps)


def _values(variable: Variable, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(store_of(variable)[rows]))


def moved(fitted: Any, device: torch.device) -> Any:
    """A map with its numbers on `device`. Its indices stay behind, where reading them makes nobody wait."""
    if is_dataclass(fitted) and not isinstance(fitted, type):
        return replace(fitted, **{name: moved(value, device) for name, value in vars(fitted).items()})
    return fitted.to(device) if isinstance(fitted, Tensor) and fitted.is_floating_point() else fitted
