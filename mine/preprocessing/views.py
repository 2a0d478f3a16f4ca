"""Coordinates for a table in which its dependence on the other side might be close to linear."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.preprocessing.columns import Columns, harmonics
from mine.preprocessing.quantiles import QuantileMap
from mine.preprocessing.screening import Evidence
from mine.preprocessing.unmixing import fit_unmixing

MAX_EXPANDED_COLUMNS = 12
MAX_HARMONICS = 48
MAX_WAVES = 160
ROWS_PER_WAVE = 40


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
        return cls(standardised, unmixing, QuantileMap.fit(numbers @ unmixing))

    def __call__(self, columns: Columns) -> Tensor:
        return _with_categories(self.normal(self.standardised.numbers(columns) @ self.unmixing), columns)


@dataclass(frozen=True)
class Expanded:
    """The columns that matter, harmonics of the strongest, and the products that matter: an additive model."""

    kept: Tensor
    expanded: Tensor
    count: int
    pairs: Tensor

    @classmethod
    def fit(cls, columns: Columns, evidence: Evidence) -> Self:
        kept = evidence.relevance.nonzero()[:, 0]
        expanded = kept[evidence.margins[kept].argsort(descending=True)[:MAX_EXPANDED_COLUMNS]]
        budget = min(MAX_WAVES, len(columns.normal) // ROWS_PER_WAVE)
        return cls(kept, expanded, min(MAX_HARMONICS, max(2, budget // max(len(expanded), 1))), evidence.pairs)

    def __call__(self, columns: Columns) -> Tensor:
        continuous = columns.continuous
        # Higher harmonics are made smaller, so that a ridge penalty prefers smooth functions.
        waves = harmonics(continuous[:, self.expanded], self.count) / torch.arange(1, self.count + 1).sqrt()
        products = continuous[:, self.pairs[:, 0]] * continuous[:, self.pairs[:, 1]]
        return torch.cat([continuous[:, self.kept], waves.flatten(1), products, *columns.indicators], 1)


View = Ranked | Standardised | Unmixed | Expanded


def _with_categories(numbers: Tensor, columns: Columns) -> Tensor:
    return torch.cat([numbers, *columns.indicators], 1)
