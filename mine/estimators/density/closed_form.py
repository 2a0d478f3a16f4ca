"""One split's models that need no gradient steps, and what the network starts from."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mine.estimators.density.columns import Columns
from mine.estimators.density.coordinates import RESOLUTION, Coordinates, Copula, Scaled, inverse
from mine.estimators.density.mixture import JointMixture, StudentMixture
from mine.estimators.density.network import tamed
from mine.estimators.density.regression import AdditiveNoise, Regression

Model = AdditiveNoise | JointMixture


class Numbers(NamedTuple):
    x: Tensor  # (N, Dx)
    y: Tensor  # (N, Dy)


@dataclass(frozen=True)
class ClosedForms:
    models: list[Model]
    features: tuple[Coordinates, Coordinates]  # of the context
    regression: Regression  # in the coordinates of the likeliest model
    whitenings: tuple[Tensor, Tensor]  # of its error, and of the target alone

    @classmethod
    def fit(cls, train: Numbers, held: Numbers, rng: np.random.Generator, mixtures: bool) -> Self:
        """Each family is fitted to the columns as they are, where sums stay sharp, and to their normal scores."""
        of_x, of_y = map(Copula.fit, train, held)
        scaled = Scaled.fit(train.x), Scaled.fit(train.y)
        fitted: list[tuple[Model, Regression]] = []
        for context, target in (scaled, (of_x.coordinates, of_y.coordinates)):
            regression = Regression.fit(context, target, *train, held)
            noise = Copula.fit(regression.errors(*train)[0], regression.errors(*held)[0])
            fitted.append((AdditiveNoise(regression, noise, of_y), regression))
            if mixtures and train.x.shape[1] and train.y.shape[1]:
                both, held_both = (torch.cat([context(x)[0], target(y)[0]], 1) for x, y in (train, held))
                joint = StudentMixture.fit(both, held_both, rng)
                fitted.append((JointMixture(context, target, joint, train.x.shape[1]), regression))
        _, regression = max(fitted, key=lambda pair: likelihood(pair[0].conditional(*held)))
        given, alone = map(_whitening, (regression.errors(*train)[0], regression.target(train.y)[0]))
        return cls([model for model, _ in fitted], (scaled[0], of_x.coordinates), regression, (given, alone))

    @property
    def is_exact(self) -> bool:
        """Whether some direction of the target is a linear function of the context, as closely as is resolved."""
        given, alone = (whitening.diagonal() for whitening in self.whitenings)
        return bool(((given > 0.5 / RESOLUTION) & (given > 100 * alone)).any())

    def context_inputs(self, x: Columns, classes: tuple[int, ...]) -> Tensor:
        features = [tamed(coordinates(x.numbers)[0]) for coordinates in self.features]
        return torch.cat([*features, *_indicators(x, classes), self.regression.predicted(x.numbers)], -1).float()

    def target_inputs(self, y: Columns, classes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """With the log determinant that takes the network's densities to the target's own scale."""
        v, log_det = self.regression.target(y.numbers)
        return torch.cat([v, *_indicators(y, classes)], -1).float(), log_det


def likelihood(log_densities: Tensor) -> float:
    """Nats a row. A model that broke down is the least likely."""
    return float(log_densities.mean().nan_to_num(-torch.inf))


def _indicators(columns: Columns, classes: tuple[int, ...]) -> list[Tensor]:
    return list(map(functional.one_hot, columns.codes.unbind(-1), classes))


def _whitening(values: Tensor) -> Tensor:
    """By a Student-t's scatter, which outliers do not inflate."""
    if not values.shape[1]:
        return values.new_empty(0, 0)
    spread = Scaled.fit(values).spread.clamp(min=RESOLUTION)
    return inverse(spread[:, None] * StudentMixture.single(values / spread).lower[0]).T
