"""A table's columns in the forms that the closed forms are built from."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Table, Variable
from mine.estimators.limits import CHOICE_ROWS, NARROW
from mine.transforms import MAX_FEATURES, NormalScores, between_rows, indicators

FEW_VALUES = 20  # a column of numbers with no more may hold the codes of classes
WILD = 1e3  # standard deviations. Cutting a value there keeps its powers finite


class Cells(NamedTuple):
    """Some rows of a table."""

    numbers: Tensor  # (N, D) floats
    codes: Tensor  # (N, C) whole numbers

    @classmethod
    def of(cls, table: Table, rows: np.ndarray) -> Self:
        return cls.of_codes(table, table.codes[rows], np.asarray(table.numeric[rows]))

    @classmethod
    def of_codes(cls, table: Table, codes: np.ndarray, numbers: np.ndarray) -> Self:
        """An ordered label is a number too, so that neighbouring counts can share what is learned."""
        return cls(torch.from_numpy(codes.astype(np.float64) if table.ordered else numbers), torch.from_numpy(codes))

    def to(self, device: torch.device) -> "Cells":
        return Cells(self.numbers.to(device), self.codes.to(device))

    def indicators(self, classes: tuple[int, ...]) -> list[Tensor]:
        return [indicators(codes, count) for codes, count in zip(self.codes.T, classes, strict=True)]


class Columns(NamedTuple):
    raw: Tensor  # (N, D)
    normal: Tensor  # (N, D): the normal scores
    radius: Tensor  # (N, 1), or (N, 0) if D < 2: the normal score of their length, which carries a shared spread
    mixtures: Tensor  # (N, M): the normal scores of some weighted sums of the columns
    indicators: list[Tensor]  # (N, classes) for each categorical column
    design_effect: float = 1.0  # how many of these rows are worth one independent row

    @property
    def effective_rows(self) -> float:
        return len(self.raw) / self.design_effect

    @property
    def continuous(self) -> Tensor:
        return torch.cat([self.normal, self.radius, self.mixtures], 1)

    def beside_indicators(self, numbers: Tensor) -> Tensor:
        return torch.cat([numbers, *self.indicators], 1)


@dataclass(frozen=True)
class Standardised:
    """Each column shifted and scaled. Sums of columns stay sums, which ranking would bend."""

    mean: Tensor  # (D,) float64
    scale: Tensor

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        values, tiny = values.double(), torch.finfo(torch.float64).tiny
        mean = values.mean(0)
        size = (values - mean).abs().amax(0).clamp(min=tiny)  # dividing first keeps the squares of 1e200 finite
        return cls(mean, (size * ((values - mean) / size).square().mean(0).sqrt()).clamp(min=tiny))

    def exactly(self, values: Tensor) -> Tensor:
        """(N, D) float64, in which a faint direction among loud ones survives."""
        return ((values - self.mean) / self.scale).clamp(-WILD, WILD)

    def __call__(self, columns: Columns) -> Tensor:
        return columns.beside_indicators(self.exactly(columns.raw).float())


@dataclass(frozen=True)
class Mixtures:
    """The normal scores of weighted sums of a side's columns, or of their normal scores if nothing `standardises`."""

    standardises: Standardised | None
    weights: Tensor  # (D, M) float64
    normal: NormalScores

    @classmethod
    def fit(cls, columns: Columns, standardises: Standardised | None, weights: Tensor) -> Self:
        return cls(standardises, weights, NormalScores.fit(_sums(columns, standardises, weights)))

    def scores(self, columns: Columns) -> Tensor:
        return self.normal(_sums(columns, self.standardises, self.weights))

    def __call__(self, columns: Columns) -> Tensor:
        return columns.beside_indicators(self.scores(columns))


def _sums(columns: Columns, standardises: Standardised | None, weights: Tensor) -> Tensor:
    """Rounded, because the last bits of a product depend on the other rows, and equal rows must stay tied."""
    return ((standardises.exactly(columns.raw) if standardises else columns.normal.double()) @ weights).float()


@dataclass(frozen=True)
class ColumnMap:
    """From `Cells` to `Columns`, as fitted on training rows."""

    normal: NormalScores
    radius: NormalScores
    classes: tuple[int, ...]
    whole: tuple[int, ...] = ()  # the categorical columns that are among the numbers too
    values: Tensor | None = None  # (whole, classes): what their codes stand for, if the cells do not hold it already
    as_numbers: tuple[int, ...] = ()  # the blocks of indicators that are left out
    mixtures: Mixtures | None = None
    cuts: tuple[tuple[int, Tensor], ...] = ()  # the numeric columns that get indicators too, and their values' borders

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: np.ndarray,
        whole: tuple[int, ...] = (),
        values: Tensor | None = None,
        cuts: tuple[tuple[int, Tensor], ...] = (),
    ) -> tuple[Self, Columns]:
        """The map, and what it gives for these rows."""
        cells = _with_whole_numbers(Cells.of(table, rows), whole, values)
        normal_map = NormalScores.fit(cells.numbers)
        normal = normal_map(cells.numbers)
        fitted = cls(
            normal_map, NormalScores.fit(_squared_length(normal)), class_counts(table), whole, values, cuts=cuts
        )
        return fitted, fitted._complete(cells, normal)

    @property
    def sizes(self) -> list[int]:
        """Of each block of indicators."""
        return [*(min(count, MAX_FEATURES) for count in self.classes), *(len(cuts) + 1 for _, cuts in self.cuts)]

    def with_mixtures(self, mixtures: Mixtures | None, columns: Columns) -> tuple["ColumnMap", Columns]:
        """The map, and these `columns` as it gives them."""
        return replace(self, mixtures=mixtures), _with_mixtures(columns, mixtures)

    def __call__(self, cells: Cells) -> Columns:
        cells = _with_whole_numbers(cells, self.whole, self.values)
        return self._complete(cells, self.normal(cells.numbers))

    def without_unused(self, columns: Columns) -> Columns:
        """`columns` has the indicators of every block."""
        used = [block for at, block in enumerate(columns.indicators) if at not in self.as_numbers]
        return columns._replace(indicators=used)

    def _complete(self, cells: Cells, normal: Tensor) -> Columns:
        radius = self.radius(_squared_length(normal))
        coded = (indicators((cells.numbers[:, at, None] > cuts).sum(1), len(cuts) + 1) for at, cuts in self.cuts)
        columns = Columns(cells.numbers, normal, radius, normal[:, :0], [*cells.indicators(self.classes), *coded])
        return self.without_unused(_with_mixtures(columns, self.mixtures))


def class_counts(table: Table) -> tuple[int, ...]:
    return tuple(map(len, table.categories))


def possible_codes(table: Table, rows: np.ndarray) -> tuple[tuple[int, Tensor], ...]:
    """The numeric columns of few whole numbers, each with a border between every two. Two values have no order."""
    found = []
    for at, column in enumerate(table.numeric[rows].T if len(table.numeric_names) <= NARROW // 4 else ()):
        if not (column % 1).any() and 2 < len(counts := np.unique(column, return_counts=True)[1]) <= FEW_VALUES:
            shares = torch.from_numpy(counts.cumsum()[:-1] / len(rows))
            found.append((at, between_rows(torch.from_numpy(np.sort(column)).double()[None], shares)[0][0]))
    return tuple(found)


def is_discrete(variable: Variable) -> bool:
    """Whether all its columns are classes, or numbers of few values."""
    if not isinstance(variable, Table):
        return False
    return all(len(np.unique(column)) <= FEW_VALUES for column in variable.numeric[:CHOICE_ROWS].T)


def _with_mixtures(columns: Columns, mixtures: Mixtures | None) -> Columns:
    return columns._replace(mixtures=mixtures.scores(columns)) if mixtures else columns


def _with_whole_numbers(cells: Cells, whole: tuple[int, ...], values: Tensor | None) -> Cells:
    if values is None:
        return cells
    numbers = [by_code[cells.codes[:, at], None] for by_code, at in zip(values, whole, strict=True)]
    return Cells(torch.cat([cells.numbers, *numbers], 1), cells.codes)


def _squared_length(normal: Tensor) -> Tensor:
    return normal.square().sum(1, keepdim=True) if normal.shape[1] > 1 else normal[:, :0]
