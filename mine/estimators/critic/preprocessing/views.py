"""Coordinates for a table in which its dependence on the other side might be close to linear."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from mine.estimators.columns import Columns, Mixtures, Standardised
from mine.estimators.unmixing import fit_unmixing

View = Callable[[Columns], Tensor]  # `Ranked`, `Standardised`, `Mixtures` or `Expanded`


@dataclass(frozen=True)
class Ranked:
    """Each column's normal score. Exact for a Gaussian copula."""

    def __call__(self, columns: Columns) -> Tensor:
        return columns.beside_indicators(columns.normal)


def unmixed(columns: Columns, standardised: Standardised) -> Mixtures:
    """The normal scores of the independent components."""
    return Mixtures.fit(columns, standardised, fit_unmixing(standardised.exactly(columns.raw).float()).double())
