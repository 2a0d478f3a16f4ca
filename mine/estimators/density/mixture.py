"""A mixture of Student-t distributions over both sides, by expectation maximisation (Peel and McLachlan, 2000).

    q(z) = Σₖ πₖ t(z; μₖ, Σₖ, ν),    z = (u, v)

Its marginals are mixtures of the same kind, so q(v | u) = q(u, v) / q(u) and q(v) are exact.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mine.estimators.density.coordinates import Coordinates, cholesky, inverse
from mine.estimators.limits import CHOICE_ROWS
from mine.training.stopping import PROGRESS

SIZES = (1, 2, 3, 5, 8, 13, 21, 34)  # components, tried until the likelihood of held-out rows stops rising
FREEDOMS = (0.7, 1.0, 1.4, 2.0, 3.0, 4.0, 6.0, 10.0, 20.0, 50.0, 200.0, 10_000.0)  # the last is all but Gaussian
ROUNDS, MAX_ROUNDS = 5, 12  # steps between two looks at the held-out rows, and the most looks
SEED_SHARPNESS = 10.0  # at first a row belongs almost wholly to the nearest of some random rows
ROWS_A_COLUMN = 4  # that a component needs


@dataclass(frozen=True)
class StudentMixture:
    log_weights: Tensor  # (K,)
    means: Tensor  # (K, D)
    lower: Tensor  # (K, D, D): Cholesky factors of Σ
    freedom: float

    def marginal(self, columns: slice) -> "StudentMixture":
        lower = cholesky((self.lower @ self.lower.mT)[:, columns, columns])
        return StudentMixture(self.log_weights, self.means[:, columns], lower, self.freedom)

    def distances(self, values: Tensor) -> Tensor:
        """(N, D) -> (K, N): squared, in each component's own units."""
        each = zip(inverse(self.lower), self.means, strict=True)  # one at a time, which stays in the cache
        return torch.stack([(whitening @ (values - mean).T).square().sum(0) for whitening, mean in each])

    def log_terms(self, distances: Tensor, freedom: float | None = None) -> Tensor:
        """(K, ...): ln πₖ t(z; μₖ, Σₖ, ν)."""
        nu, dim = freedom or self.freedom, self.means.shape[1]
        constant = math.lgamma((nu + dim) / 2) - math.lgamma(nu / 2) - dim * math.log(nu * math.pi) / 2
        heights = self.log_weights + constant - self.lower.diagonal(dim1=1, dim2=2).log().sum(1)
        return heights.view(-1, *[1] * (distances.dim() - 1)) - (nu + dim) / 2 * (distances / nu).log1p()

    def log_density(self, values: Tensor) -> Tensor:
        return self.log_terms(self.distances(values)).logsumexp(0)

    @classmethod
    def fit(cls, values: Tensor, held: Tensor, rng: np.random.Generator) -> "StudentMixture":
        """With as many components as suit the `held` rows."""
        values = values.T.contiguous().T  # sums over few columns are quickest in this layout
        best, likelihood = cls._fit(values, held, 1, rng)
        for size in SIZES[1:]:
            if size * ROWS_A_COLUMN * (values.shape[1] + 2) > len(values):
                break
            larger, likelier = cls._fit(values, held, size, rng)
            if not likelier > likelihood + PROGRESS:
                break
            best, likelihood = larger, likelier
        return best

    @classmethod
    def _fit(cls, values: Tensor, held: Tensor, size: int, rng: np.random.Generator) -> tuple["StudentMixture", float]:
        directions = torch.nn.functional.normalize(values, dim=1) if values.shape[1] > 4 else values.asinh()
        seeds = directions[torch.from_numpy(rng.choice(len(values), size, replace=False)).to(values.device)]
        best, likelihood = cls._begun(values, torch.cdist(seeds, directions).mul(-SEED_SHARPNESS).softmax(0)), -math.inf
        for _ in range(MAX_ROUNDS):
            fitted = best._improved(values)
            now = float(fitted.log_density(held).mean())
            best, gain = fitted if now > likelihood else best, now - likelihood
            likelihood = max(likelihood, now)
            if not gain > PROGRESS:
                break
        return best, likelihood

    @classmethod
    def single(cls, values: Tensor) -> "StudentMixture":
        return cls._begun(values, values.new_ones(1, len(values)))._improved(values)._improved(values)

    @classmethod
    def _begun(cls, values: Tensor, shares: Tensor) -> Self:
        closeness = 1 / (1 + values.square().mean(1) / 9)  # so that no outlier sets the first scale
        return cls._maximised(values, shares, shares * closeness, FREEDOMS[len(FREEDOMS) // 2])

    def _improved(self, values: Tensor) -> "StudentMixture":
        fitted, freedom = self, self.freedom
        for step in range(ROUNDS):
            distances = fitted.distances(values)
            if step == 1:
                tried = [fitted.log_terms(distances[:, : CHOICE_ROWS // 2], nu).logsumexp(0).mean() for nu in FREEDOMS]
                freedom = FREEDOMS[int(torch.stack(tried).argmax())]
            shares = fitted.log_terms(distances, freedom).softmax(0)
            weights = shares * (freedom + values.shape[1]) / (freedom + distances)
            fitted = self._maximised(values, shares, weights, freedom)
        return fitted

    @classmethod
    def _maximised(cls, values: Tensor, shares: Tensor, weights: Tensor, freedom: float) -> Self:
        """`shares` (K, N) of each row, and its `weights` in the moments. Dividing by their sum converges soonest."""
        totals = weights.sum(1, keepdim=True).clamp(min=1e-100)
        means = weights @ values / totals
        spreads = ((values - mean).T * root for mean, root in zip(means, (weights / totals).sqrt(), strict=True))
        scatter = torch.stack([spread @ spread.T for spread in spreads])
        counts = shares.sum(1)
        counts = counts.where(counts > values.shape[1] + 2, 1e-100)  # fewer rows than columns would make a spike
        return cls((counts / counts.sum()).log(), means, cholesky(scatter), freedom)


@dataclass(frozen=True)
class JointMixture:
    """The target's density, given the context and alone, from a mixture over both in these coordinates."""

    context: Coordinates
    target: Coordinates
    joint: StudentMixture
    split: int  # the number of the context's columns

    @property
    def name(self) -> str:
        return "Student-t mixture"

    def conditional(self, x: Tensor, y: Tensor) -> Tensor:
        """x (..., Dx) and y (..., Dy) broadcast against each other."""
        u, (v, log_det), split = self.context(x)[0], self.target(y), self.split
        of_context, of_pair = [], []
        for mean, whitening in zip(self.joint.means, inverse(self.joint.lower), strict=True):
            from_u, from_v = (
                (u - mean[:split]) @ whitening[:, :split].T,
                (v - mean[split:]) @ whitening[split:, split:].T,
            )
            of_context.append(from_u[..., :split].square().sum(-1))
            of_pair.append(of_context[-1] + (from_u[..., split:] + from_v).square().sum(-1))
        joint = self.joint
        alone = StudentMixture(joint.log_weights, joint.means[:, :split], joint.lower[:, :split, :split], joint.freedom)
        pair, context = joint.log_terms(torch.stack(of_pair)), alone.log_terms(torch.stack(of_context))
        return pair.logsumexp(0) - context.logsumexp(0) + log_det

    def marginal(self, y: Tensor) -> Tensor:
        v, log_det = self.target(y)
        return self.joint.marginal(slice(self.split, None)).log_density(v) + log_det
