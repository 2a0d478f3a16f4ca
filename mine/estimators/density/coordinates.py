"""One-to-one maps z = f(v) of numbers (..., D), each with ln |det ∂z/∂v| (...), so that all models share one scale."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.estimators.unmixing import fit_unmixing, is_worth_unmixing
from mine.transforms import NormalScores

RESOLUTION = 1e-6  # of a column's spread: no model is sharper than this, and no value further out than its inverse


@dataclass(frozen=True)
class Scaled:
    """Shifted and scaled. Sums of columns stay sums."""

    centre: Tensor  # (D,)
    spread: Tensor

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        ordered = values.sort(0).values
        centre = ordered[len(values) // 2]
        spread = (ordered[-1 - len(values) // 6] - ordered[len(values) // 6]) / 2  # a normal's standard deviation
        spread = spread.where(spread > 0, (values - centre).abs().mean(0))
        return cls(centre, spread.where(spread > 0, 1.0))

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        scaled = ((values - self.centre) / self.spread).clamp(-1 / RESOLUTION, 1 / RESOLUTION)
        return scaled, -self.spread.log().sum().expand(values.shape[:-1])


@dataclass(frozen=True)
class Ranked:
    """Each column's normal score."""

    normal: NormalScores

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        return cls(NormalScores.fit(values, coarseness=2))

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.normal.with_log_det(values)


@dataclass(frozen=True)
class Unmixed:
    """Independent components, each ranked."""

    scaled: Scaled
    unmixing: Tensor  # (D, D)
    log_det: Tensor
    ranked: Ranked

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        mean = values.mean(0)
        scaled = Scaled(mean, values.std(0).clamp(min=1e-300))
        standard = scaled(values)[0]
        unmixing = fit_unmixing(standard.float().cpu()).to(values)
        return cls(scaled, unmixing, unmixing.slogdet().logabsdet, Ranked.fit(standard @ unmixing))

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        standard, first = self.scaled(values)
        scores, last = self.ranked(standard @ self.unmixing)
        return scores, first + self.log_det + last


Coordinates = Scaled | Ranked | Unmixed


def cholesky(covariance: Tensor) -> Tensor:
    """L with L Lᵀ = covariance (..., D, D), but for a floor that keeps it sound when columns repeat."""
    floor = RESOLUTION**2 + 1e-14 * covariance.diagonal(dim1=-2, dim2=-1)
    return torch.linalg.cholesky_ex(covariance + floor.diag_embed()).L


def inverse(lower: Tensor) -> Tensor:
    eye = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, eye, upper=False)


@dataclass(frozen=True)
class Copula:
    """The density of numbers that are Gaussian in these `coordinates`."""

    coordinates: Coordinates
    mean: Tensor  # (D,)
    whitening: Tensor  # (D, D), triangular

    @classmethod
    def fit(cls, values: Tensor, held: Tensor) -> "Copula":
        """Of ranked columns, or of ranked independent components if the `held` rows find those likelier."""
        ranked = cls._within(Ranked.fit(values), values)
        if not is_worth_unmixing(ranked.coordinates(values)[0].float().cpu(), len(values)):
            return ranked
        unmixed = cls._within(Unmixed.fit(values), values)
        return unmixed if unmixed.log_density(held).mean() > ranked.log_density(held).mean() else ranked

    @classmethod
    def _within(cls, coordinates: Coordinates, values: Tensor) -> Self:
        scores = coordinates(values)[0]
        centred = scores - scores.mean(0)
        return cls(coordinates, scores.mean(0), inverse(cholesky(centred.T @ centred / len(values))).T)

    def log_density(self, values: Tensor) -> Tensor:
        scores, log_det = self.coordinates(values)
        white = (scores - self.mean) @ self.whitening
        constant = self.whitening.diagonal().log().sum() - len(self.mean) * math.log(2 * math.pi) / 2
        return log_det + constant - white.square().sum(-1) / 2
