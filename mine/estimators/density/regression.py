"""A linear regression with noise of any shape, such as one with hard edges, skew or heavy tails."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.estimators.density.coordinates import Coordinates, Copula, cholesky, inverse
from mine.estimators.directions import EVIDENCE

REWEIGHTINGS = 3


@dataclass(frozen=True)
class Regression:
    """v ≈ u B + b, with u the `context`'s coordinates and v the `target`'s."""

    context: Coordinates
    target: Coordinates
    slopes: Tensor  # (Dx, Dy)
    intercept: Tensor  # (Dy,)

    @classmethod
    def fit(cls, context: Coordinates, target: Coordinates, x: Tensor, y: Tensor, held: tuple[Tensor, Tensor]) -> Self:
        """By least squares, with outlying rows weighed down. Small slopes go, if the `held` rows agree."""
        u, v = torch.nn.functional.pad(context(x)[0], (0, 1), value=1.0), target(y)[0]
        weights = 1 / (1 + v.square().sum(1, keepdim=True) / (9 * v.shape[1]))
        for _ in range(REWEIGHTINGS):
            precision = _precision(u, weights)
            dense = precision @ (u * weights).T @ v
            errors = v - u @ dense
            sizes = (errors / errors.abs().median(0).values.clamp(min=1e-300)).square().mean(1, keepdim=True)
            noise, weights = (errors.square() * weights).mean(0), (25 / sizes).clamp(max=1)
        kept = dense.square() > EVIDENCE**2 * precision.diagonal()[:, None] * noise
        kept[-1] = True
        gram, moments = (u * weights).T @ u, (u * weights).T @ v
        masked = gram * (kept.T[:, :, None] & kept.T[:, None]) + (~kept.T).double().diag_embed()
        sparse = torch.cholesky_solve((moments * kept).T[..., None], cholesky(masked))[..., 0].T
        both = [cls(context, target, slopes[:-1], slopes[-1]) for slopes in (dense, sparse)]
        return min(both, key=lambda fit: float(fit.errors(*held)[0].abs().mean(0).log().sum()))

    def predicted(self, x: Tensor) -> Tensor:
        return self.context(x)[0] @ self.slopes + self.intercept

    def errors(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """With the log determinant of the map from y to them."""
        v, log_det = self.target(y)
        return v - self.predicted(x), log_det


def _precision(u: Tensor, weights: Tensor) -> Tensor:
    root = inverse(cholesky((u * weights).T @ u))
    return root.T @ root


@dataclass(frozen=True)
class AdditiveNoise:
    """q(y | x) is the density of the regression's error."""

    regression: Regression
    noise: Copula
    alone: Copula

    @property
    def name(self) -> str:
        return "linear regression"

    def conditional(self, x: Tensor, y: Tensor) -> Tensor:
        """x (..., Dx) and y (..., Dy) broadcast against each other."""
        errors, log_det = self.regression.errors(x, y)
        return self.noise.log_density(errors) + log_det

    def marginal(self, y: Tensor) -> Tensor:
        return self.alone.log_density(y)
