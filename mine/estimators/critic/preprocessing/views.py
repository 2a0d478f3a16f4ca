"""Coordinates for a table in which its dependence on the other side might be close to linear."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.estimators.critic.preprocessing.columns import Columns
from mine.estimators.critic.preprocessing.quantiles import QuantileMap
from mine.estimators.critic.preprocessing.terms import Expanded
from mine.estimators.critic.preprocessing.unmixing import fit_unmixing

ROUNDING = 2**-22  # of a float32 sum, relative to the sum of its terms' sizes


@dataclass(frozen=True)
class Ranked:
    """Each column Gaussianised. Exact for a Gaussian copula."""

    def __call__(self, columns: Columns) -> Tensor:
        return _with_categories(columns.normal, columns)


@dataclass(frozen=True)
class Standardised:
    """Each column shifted and scaled. Sums of columns stay sums, which ranking would bend."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, columns: Columns) -> Self:
        raw = columns.raw.double()
        mean = raw.mean(0)
        size = (raw - mean).abs().amax(0).clamp(min=1e-300)  # dividing first keeps the squares of 1e200 finite
        return cls(mean, (size * ((raw - mean) / size).square().mean(0).sqrt()).clamp(min=1e-300))

    def numbers(self, columns: Columns) -> Tensor:
        return ((columns.raw - self.mean) / self.scale).clamp(-1e3, 1e3).float()

    def __call__(self, columns: Columns) -> Tensor:
        return _with_categories(self.numbers(columns), columns)


@dataclass(frozen=True)
class Unmixed:
    """Independent components, each Gaussianised."""

    standardised: Standardised
    unmixing: Tensor
    normal: QuantileMap

    @classmethod
    def fit(cls, columns: Columns, standardised: Standardised) -> Self:
        numbers = standardised.numbers(columns)
        unmixing = fit_unmixing(numbers)
        return cls(standardised, unmixing, QuantileMap.fit((numbers.double() @ unmixing.double()).float()))

    def __call__(self, columns: Columns) -> Tensor:
        # How a float32 product rounds depends on the other rows, and at a knot that many rows share the map jumps.
        # So here and in `fit` the product is exact, and it ties with any knot that could be its rounded value.
        numbers, unmixing = self.standardised.numbers(columns).double(), self.unmixing.double()
        slack = ROUNDING * (numbers.abs() @ unmixing.abs())
        return _with_categories(self.normal(numbers @ unmixing, slack), columns)


View = Ranked | Standardised | Unmixed | Expanded


def _with_categories(numbers: Tensor, columns: Columns) -> Tensor:
    return torch.cat([numbers, *columns.indicators], 1)
