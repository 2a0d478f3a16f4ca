"""A table's columns in the forms that the other maps are built from."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Table
from mine.estimators.critic.preprocessing.quantiles import QuantileMap

MAX_INDICATORS = 512


class Cells(NamedTuple):
    """Some rows of a table."""

    numbers: Tensor  # (N, D) floats
    codes: Tensor  # (N, C) whole numbers

    @classmethod
    def of(cls, table: Table, rows: np.ndarray) -> Self:
        return cls.of_codes(table, table.codes[rows], np.asarray(table.numeric[rows]))

    def to(self, device: torch.device) -> "Cells":
        return Cells(self.numbers.to(device), self.codes.to(device))

    @classmethod
    def of_codes(cls, table: Table, codes: np.ndarray, numbers: np.ndarray) -> Self:
        """An ordered label is a number too, so that neighbouring counts can share what is learned."""
        return cls(torch.from_numpy(codes.astype(np.float64) if table.ordered else numbers), torch.from_numpy(codes))


class Columns(NamedTuple):
    raw: Tensor  # (N, D)
    normal: Tensor  # (N, D): Gaussianised by rank
    radius: Tensor  # (N, 1), or (N, 0) if D < 2: the length of `normal`, Gaussianised. It carries a shared spread
    indicators: list[Tensor]  # (N, classes) for each categorical column
    design_effect: float = 1.0  # how many of these rows are worth one independent row

    @property
    def effective_rows(self) -> float:
        return len(self.raw) / self.design_effect

    @property
    def continuous(self) -> Tensor:
        return torch.cat([self.normal, self.radius], 1)


@dataclass(frozen=True)
class ColumnMap:
    normal: QuantileMap
    radius: QuantileMap
    classes: tuple[int, ...]
    whole: tuple[int, ...] = ()  # the categorical columns that are among the numbers too
    values: Tensor | None = None  # (whole, classes): what their codes stand for, if the cells do not hold it already
    as_numbers: tuple[int, ...] = ()  # those of them that get no indicators

    @classmethod
    def fit(
        cls, cells: Cells, classes: tuple[int, ...], whole: tuple[int, ...] = (), values: Tensor | None = None
    ) -> tuple[Self, Columns]:
        """The map, and what it gives for these rows."""
        cells = _with_whole_numbers(cells, whole, values)
        normal_map = QuantileMap.fit(cells.numbers)
        normal = normal_map(cells.numbers)
        fitted = cls(normal_map, QuantileMap.fit(_squared_length(normal)), classes, whole, values)
        return fitted, fitted._complete(cells, normal)

    @property
    def is_discrete(self) -> bool:
        """Whether there are categories, or a value that a tenth of the rows share."""
        first, _, last = torch.special.ndtr(self.normal.levels)
        return bool(self.classes) or bool((last - first > 0.1).any())

    def __call__(self, cells: Cells) -> Columns:
        cells = _with_whole_numbers(cells, self.whole, self.values)
        return self._complete(cells, self.normal(cells.numbers))

    def _complete(self, cells: Cells, normal: Tensor) -> Columns:
        columns = Columns(cells.numbers, normal, self.radius(_squared_length(normal)), indicators(cells, self.classes))
        return self.without_unused(columns)

    def without_unused(self, columns: Columns) -> Columns:
        """`columns` has the indicators of every categorical column."""
        return columns._replace(
            indicators=[own for at, own in enumerate(columns.indicators) if at not in self.as_numbers]
        )


def _with_whole_numbers(cells: Cells, whole: tuple[int, ...], values: Tensor | None) -> Cells:
    if values is None:
        return cells
    numbers = [own[cells.codes[:, at], None] for own, at in zip(values, whole, strict=True)]
    return Cells(torch.cat([cells.numbers, *numbers], 1), cells.codes)


def indicators(cells: Cells, classes: tuple[int, ...]) -> list[Tensor]:
    return [_indicate(codes, count) for codes, count in zip(cells.codes.T, classes, strict=True)]


def _indicate(codes: Tensor, classes: int) -> Tensor:
    """One-hot, or for very many classes a shorter pseudo-random code of the same length, which still names each."""
    if classes <= MAX_INDICATORS:
        return torch.zeros(len(codes), classes, device=codes.device).scatter_(1, codes[:, None], 1.0)
    frequencies = torch.arange(1, MAX_INDICATORS + 1, dtype=torch.float64, device=codes.device) ** 2
    return ((codes[:, None] + 1) * frequencies).cos().float() * (2 / MAX_INDICATORS) ** 0.5


def _squared_length(normal: Tensor) -> Tensor:
    return normal.square().sum(1, keepdim=True) if normal.shape[1] > 1 else normal[:, :0]


def harmonics(normal: Tensor, count: int) -> Tensor:
    """√2 cos(kπΦ(z)) for k = 1..count: (N, D) -> (N, D, count). They are orthonormal when z is standard normal."""
    angles = torch.special.ndtr(normal)[..., None] * (torch.pi * torch.arange(1, count + 1))
    return angles.cos_().mul_(2**0.5)
