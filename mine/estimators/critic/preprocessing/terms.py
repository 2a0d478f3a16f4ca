"""A sparse non-linear view: a few terms, picked from a large dictionary because they predict the other side.

A term is the product of two atoms. An atom is a column and an order: 1 for order -1, the column's normal score z for
order 0, and the harmonic √2 cos(kπΦ(z)) for order k. That covers additive models and interactions of two columns.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.estimators.cca import cca, covariance
from mine.estimators.columns import Columns
from mine.estimators.critic.preprocessing.screening import RESOLUTIONS, Evidence
from mine.estimators.limits import NARROW
from mine.transforms import harmonics

CONSTANT, LINEAR = -1, 0
MAX_BENT = 12  # columns that get harmonics, and canonical variables that attract terms
MAX_WAVES = 120  # of a side. Each needs as many rows as a term must add to χ²
SHARE = 0.3  # of the first component's information, below which a component attracts no terms
ENTRY = 8.0  # the χ² that a term must add, beyond twice what noise gives


@dataclass(frozen=True)
class Expanded:
    columns: Tensor  # (2, terms)
    orders: Tensor  # (2, terms)

    @classmethod
    def dictionary(cls, evidence: Evidence, rows: int) -> Self:
        """Every term that the evidence suggests."""
        relevant = evidence.relevance.nonzero()[:, 0]
        kept = relevant[evidence.margins[relevant].argsort(descending=True)][: 2 * NARROW].tolist()
        expanded = kept[:MAX_BENT]
        count = min(RESOLUTIONS[-1], max(2, min(MAX_WAVES, int(rows / ENTRY)) // max(len(expanded), 1)))
        terms = [(column, LINEAR, column, CONSTANT) for column in kept]
        terms += [(column, order, column, CONSTANT) for column in expanded for order in range(1, count + 1)]
        for i, j in evidence.pairs.tolist():
            terms += [(i, LINEAR, j, order) for order in range(RESOLUTIONS[1])]
            terms += [(j, LINEAR, i, order) for order in range(1, RESOLUTIONS[1])]
        table = torch.tensor(terms, dtype=torch.long).reshape(-1, 4).T
        return cls(table[0::2], table[1::2])

    def __call__(self, columns: Columns) -> Tensor:
        """(N, terms + indicators)."""
        distinct, which = torch.stack([self.columns.flatten(), self.orders.flatten()]).unique(
            dim=1, return_inverse=True
        )
        used, position = distinct[0].unique(return_inverse=True)
        normal, orders = columns.continuous.T[used], distinct[1]
        atoms = harmonics(torch.special.ndtr(normal)[position], orders[:, None].to(normal.device))
        linear, constant = ((orders == order).nonzero()[:, 0].to(normal.device) for order in (LINEAR, CONSTANT))
        atoms.index_copy_(0, linear, normal[position[orders == LINEAR]]).index_fill_(0, constant, 1.0)
        first, second = which.view(2, -1)
        return torch.cat([atoms[first].mul_(atoms[second]).T, *columns.indicators], 1)

    def only(self, chosen: Tensor) -> "Expanded":
        chosen = chosen[chosen < self.columns.shape[1]]  # the indicators always stay
        return Expanded(self.columns[:, chosen], self.orders[:, chosen])

    def roughness(self, features: int) -> Tensor:
        """(features,): each one's weight in a ridge penalty that prefers smooth functions."""
        weights = (1 + self.orders.clamp(min=0).sum(0) + 2 * (self.orders[1] != CONSTANT)) ** 2
        return torch.cat([weights, weights.new_zeros(features - len(weights))]).double()


def select_terms(
    x: Columns, y: Columns, x_evidence: Evidence, y_evidence: Evidence
) -> tuple[Expanded, Expanded] | None:
    """Canonical correlation of the two dictionaries, then the few terms of each that carry it, if any do."""
    rows = max(1, round(x.effective_rows))
    views = Expanded.dictionary(x_evidence, rows), Expanded.dictionary(y_evidence, rows)
    if not any(view.columns.numel() for view in views):
        return None
    if not all(view.columns.numel() or side.indicators for view, side in zip(views, (x, y), strict=True)):
        return None
    a, b = (features - features.mean(0) for features in (views[0](x), views[1](y)))
    aa, ab, bb = covariance(a, a), covariance(a, b), covariance(b, b)
    ridges = (
        view.roughness(len(gram)) / rows + 1e-3 * gram.diagonal().mean()
        for gram, view in zip((aa, bb), views, strict=True)
    )
    found = cca(aa, ab, bb, *ridges)
    # Noise alone gives correlations up to the edge of the Marchenko-Pastur law.
    rho, edge = found.correlations, sum(freedom**0.5 for freedom in found.freedoms) / rows**0.5
    count = int((rho > edge).cumprod(0).sum().clamp(1, MAX_BENT))
    gains = -(1 - rho[:count].square()).clamp(min=1e-4).log()
    count = int((gains >= SHARE * gains[0]).sum())
    weights = (rows / (1 - rho[:count].square()).clamp(min=1e-3)).sqrt() * rho[:count]
    x_targets = ab @ found.y[:, :count] * weights
    y_targets = ab.T @ found.x[:, :count] * weights
    return views[0].only(_forward_selection(aa, x_targets)), views[1].only(_forward_selection(bb, y_targets))


def _forward_selection(gram: Tensor, covariances: Tensor) -> Tensor:
    """Adds the feature that explains most of the targets, until none adds more than noise would.

    `covariances` (features, targets) are scaled so that a useless feature's gain is χ² with one degree a target.
    """
    gram, covariances = gram.clone(), covariances.clone()
    chosen: list[int] = []
    floor = 1e-3 * gram.diagonal() + 1e-9
    while len(chosen) < NARROW:
        gains = covariances.square().sum(1) / (gram.diagonal().clamp(min=0) + floor)
        best = int(gains.argmax())
        if chosen and gains[best] < ENTRY + 2 * covariances.shape[1]:
            break
        chosen.append(best)
        along = gram[best] / gram[best, best].clamp(min=1e-9)
        covariances -= torch.outer(along, covariances[best])
        gram -= torch.outer(along, gram[best])
    return torch.tensor(chosen)
