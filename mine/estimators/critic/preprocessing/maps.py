"""The fitted maps from a variable's rows to the critic's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Table, Variable, store_of
from mine.estimators.columns import Cells, ColumnMap
from mine.estimators.critic.preprocessing.canonical import Projection

CPU = torch.device("cpu")


@dataclass(frozen=True)
class RawMap:
    """The columns as they are, with categories one-hot."""

    classes: tuple[int, ...]

    def __call__(self, cells: Cells) -> Tensor:
        return torch.cat([cells.numbers.float(), *cells.indicators(self.classes)], 1)


@dataclass(frozen=True)
class RankMap:
    """The columns Gaussianised, with categories one-hot."""

    columns: ColumnMap

    def __call__(self, cells: Cells) -> Tensor:
        columns = self.columns(cells)
        return torch.cat([columns.normal, *columns.indicators], 1)


@dataclass(frozen=True)
class GuidedMap:
    """The inputs of the residual critic: the canonical variables that it is initialised to, and then the columns.

    Zeros pad both, since all folds must have one shape.
    """

    columns: ColumnMap
    start: Projection
    gates: Tensor  # (continuous columns,): small for those that seem not to matter
    width: int  # of the canonical variables
    padding: int = 0  # for the mixtures and indicators that other folds have

    def __call__(self, cells: Cells) -> Tensor:
        columns = self.columns(cells)
        canonical = self.start(columns)
        unused = sum(self.columns.sizes[at] for at in self.columns.as_numbers)
        first, last = (
            canonical.new_zeros(len(canonical), n) for n in (self.width - canonical.shape[1], unused + self.padding)
        )
        return torch.cat([canonical, first, columns.continuous * self.gates, *columns.indicators, last], 1)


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


TableMap = RawMap | RankMap | GuidedMap | CodeMap
Map = TableMap | ChannelMap
SharedMap = RawMap | CodeMap | ChannelMap  # the same for all folds, so what it gives is held once


@dataclass(frozen=True)
class Preprocessing:
    """All that is fitted before the first step, for each copy of the critic."""

    x: Sequence[Map]
    y: Sequence[Map]
    correlations: Tensor  # (copies, components) of the Gaussian critic
    input_noise: Tensor  # (copies, features of x), or (copies, 0): its size in training against a label
    gaussian_mi: Sequence[float]  # nats. What canonical correlation of the ranked columns finds on the test rows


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
    if isinstance(fitted, tuple):
        return tuple(moved(item, device) for item in fitted)
    if is_dataclass(fitted) and not isinstance(fitted, type):
        return replace(fitted, **{name: moved(value, device) for name, value in vars(fitted).items()})
    return fitted.to(device) if isinstance(fitted, Tensor) and fitted.is_floating_point() else fitted
