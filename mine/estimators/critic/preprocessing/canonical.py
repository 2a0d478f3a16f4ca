"""Canonical correlation: directions u and v of unit variance, paired so that corr(uₖ, vₖ) = ρₖ falls with k.

For Gaussian pairs the log density ratio is then, in nats,

    T(u, v) = Σₖ [ρₖ uₖ vₖ - ½ ρₖ² (uₖ² + vₖ²)] / (1 - ρₖ²) - ½ ln(1 - ρₖ²).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mine.estimators.critic.preprocessing.columns import Columns
from mine.estimators.critic.preprocessing.views import View
from mine.nn.residual import MIN_UNEXPLAINED

MAX_DIRECTIONS = 512
MAX_COMPONENTS = 128
FLOOR = -8.0  # nats. No one validation row can cost a critic more
REACH = 6.0  # standard deviations. An outlier beyond it would get a score that outweighs all other rows


@dataclass(frozen=True)
class Projection:
    view: View
    mean: Tensor  # (F,)
    matrix: Tensor  # (F, K)

    def __call__(self, columns: Columns) -> Tensor:
        return ((self.view(columns) - self.mean) @ self.matrix).clamp(-REACH, REACH)


class Axes(NamedTuple):
    """The principal axes of a view on the training rows, and the training and validation rows along them."""

    view: View
    mean: Tensor
    axes: Tensor  # (F, A)
    variances: Tensor  # (A,) float64
    train: Tensor  # (N, A) float32, which is enough once each axis has its own scale
    validation: Tensor  # (rows, A) float64
    design_effect: float

    @classmethod
    def fit(cls, view: View, train: Columns, validation: Columns) -> Self:
        features = view(train).double()
        mean = features.mean(0)
        features -= mean
        if features.shape[1] <= 2 * MAX_DIRECTIONS:
            variances, axes = torch.linalg.eigh(features.T @ features / len(features))
        else:
            _, singular, axes = torch.svd_lowrank(features, min(MAX_DIRECTIONS, len(features)))
            variances = singular.square() / len(features)
        used = variances > 1e-10 * variances.sum()
        axes = axes[:, used]
        along = (features @ axes).float(), (view(validation) - mean) @ axes
        return cls(view, mean.float(), axes, variances[used], *along, train.design_effect)

    @property
    def effective_rows(self) -> float:
        return len(self.train) / self.design_effect

    def shrinkage(self, ridge: float) -> Tensor:
        """(A,): the share of each axis that a ridge penalty keeps. Their sum is the degrees of freedom."""
        return self.variances / (self.variances + ridge * self.variances.mean())


class Components(NamedTuple):
    x: Projection
    y: Projection
    correlations: Tensor  # (K,): what to expect on new rows
    u: Tensor  # (validation rows, K)
    v: Tensor
    design_effect: float

    def select(self, chosen: Tensor | slice) -> "Components":
        x, y = (Projection(side.view, side.mean, side.matrix[:, chosen]) for side in (self.x, self.y))
        return Components(x, y, self.correlations[chosen], self.u[:, chosen], self.v[:, chosen], self.design_effect)

    def validation_gains(self) -> Tensor:
        """(K,): each component's mean Gaussian log density ratio on the validation rows."""
        return gaussian_terms(self.u, self.v, self.correlations).mean(0)


def gaussian_terms(u: Tensor, v: Tensor, rho: Tensor) -> Tensor:
    """(N, K): the terms of T for matched rows, from FLOOR up."""
    u, v, rho = u.double(), v.double(), rho.double()
    unexplained = 1 - rho**2
    return ((rho * u * v - rho**2 * (u**2 + v**2) / 2) / unexplained - unexplained.log() / 2).clamp(min=FLOOR)


def fit_components(x: Axes, y: Axes, ridges: tuple[float, ...]) -> list[Components]:
    """The components under each ridge penalty, which is relative to the mean variance."""
    covariance = (x.train.T @ y.train).double() / len(x.train)
    return [_solve(x, y, covariance, ridge) for ridge in ridges]


def _solve(x: Axes, y: Axes, covariance: Tensor, ridge: float) -> Components:
    x_scale, y_scale = ((side.shrinkage(ridge) / side.variances).sqrt()[:, None] for side in (x, y))
    left, _, right = torch.linalg.svd(x_scale * covariance * y_scale.T, full_matrices=False)
    a = _unit_variance(x_scale * left[:, :MAX_COMPONENTS], x.variances)
    b = _unit_variance(y_scale * right.T[:, :MAX_COMPONENTS], y.variances)
    fitted = (a * (covariance @ b)).sum(0)
    # Akaike's final prediction error: what the fit's degrees of freedom add to the unexplained variance.
    used = ((x.shrinkage(ridge).sum() + y.shrinkage(ridge).sum() - 1) / x.effective_rows).clamp(0, 0.95)
    unexplained = ((1 - fitted**2) * (1 + used) / (1 - used)).clamp(MIN_UNEXPLAINED, 1)
    components = Components(
        Projection(x.view, x.mean, (x.axes @ a).float()),
        Projection(y.view, y.mean, (y.axes @ b).float()),
        (1 - unexplained).sqrt(),
        (x.validation @ a).clamp(-REACH, REACH),
        (y.validation @ b).clamp(-REACH, REACH),
        x.design_effect,
    )
    return components.select(unexplained < 1)


def _unit_variance(directions: Tensor, variances: Tensor) -> Tensor:
    return directions / (variances[:, None] * directions**2).sum(0).sqrt()
