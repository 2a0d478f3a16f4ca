"""A sparse non-linear view: a few terms, picked from a large dictionary because they predict the other side.

A term is the product of two atoms. An atom is a column and an order: 1 for order -1, the column's normal score z for
order 0, and the harmonic √2 cos(kπΦ(z)) for order k. That covers additive models and interactions of two columns.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mine.estimators.critic.preprocessing.columns import Columns
from mine.estimators.critic.preprocessing.screening import Evidence

CONSTANT, LINEAR = -1, 0
MAX_LINEAR = 128
MAX_EXPANDED_COLUMNS = 12
MAX_HARMONICS = 48
MAX_WAVES = 120
ROWS_PER_WAVE = 8
PAIR_HARMONICS = 5
MAX_TARGETS = 12
MAX_TERMS = 64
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
        kept = relevant[evidence.margins[relevant].argsort(descending=True)][:MAX_LINEAR].tolist()
        expanded = kept[:MAX_EXPANDED_COLUMNS]
        count = min(MAX_HARMONICS, max(2, min(MAX_WAVES, rows // ROWS_PER_WAVE) // max(len(expanded), 1)))
        terms = [(column, LINEAR, column, CONSTANT) for column in kept]
        terms += [(column, order, column, CONSTANT) for column in expanded for order in range(1, count + 1)]
        for i, j in evidence.pairs.tolist():
            terms += [(i, LINEAR, j, order) for order in range(PAIR_HARMONICS + 1)]
            terms += [(j, LINEAR, i, order) for order in range(1, PAIR_HARMONICS + 1)]
        table = torch.tensor(terms, dtype=torch.long).reshape(-1, 4).T
        return cls(table[0::2], table[1::2])

    def __call__(self, columns: Columns) -> Tensor:
        """(N, terms + indicators)."""
        distinct, which = torch.stack([self.columns.flatten(), self.orders.flatten()]).unique(
            dim=1, return_inverse=True
        )
        used, position = distinct[0].unique(return_inverse=True)
        normal, orders = columns.continuous.T[used], distinct[1]
        frequencies = (torch.pi * orders[:, None]).to(normal.device)
        atoms = torch.special.ndtr(normal)[position].mul_(frequencies).cos_().mul_(2**0.5)
        linear, constant = ((orders == order).nonzero()[:, 0].to(normal.device) for order in (LINEAR, CONSTANT))
        atoms.index_copy_(0, linear, normal[position[orders == LINEAR]]).index_fill_(0, constant, 1.0)
        first, second = which.view(2, -1)
        return torch.cat([atoms[first].mul_(atoms[second]).T, *columns.indicators], 1)

    def only(self, chosen: Tensor) -> "Expanded":
        chosen = chosen[chosen < self.columns.shape[1]]  # the indicators always stay
        return Expanded(self.columns[:, chosen], self.orders[:, chosen])

    def roughness(self, features: int) -> Tensor:
        """(features,): each one's weight in a ridge penalty that prefers smooth functions."""
        own = (1 + self.orders.clamp(min=0).sum(0) + 2 * (self.orders[1] != CONSTANT)) ** 2
        return torch.cat([own, own.new_zeros(features - len(own))]).double()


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
    aa, bb, ab = ((left.T @ right).double() / len(a) for left, right in ((a, a), (b, b), (a, b)))
    x_whitening, y_whitening = (_whitening(gram, view, rows) for gram, view in zip((aa, bb), views, strict=True))
    left, rho, right = torch.linalg.svd(x_whitening @ ab @ y_whitening.T, full_matrices=False)
    # Noise alone gives correlations up to the edge of the Marchenko-Pastur law.
    freedom = [(whitening @ gram * whitening).sum() for whitening, gram in ((x_whitening, aa), (y_whitening, bb))]
    count = int((rho > sum(f.sqrt() for f in freedom) / rows**0.5).sum().clamp(1, MAX_TARGETS))
    gains = -(1 - rho[:count].square()).clamp(min=1e-4).log()
    count = int((gains >= SHARE * gains[0]).sum())
    weights = (rows / (1 - rho[:count].square()).clamp(min=1e-3)).sqrt() * rho[:count]
    x_targets = ab @ y_whitening.T @ right[:count].T * weights
    y_targets = ab.T @ x_whitening.T @ left[:, :count] * weights
    return views[0].only(_forward_selection(aa, x_targets)), views[1].only(_forward_selection(bb, y_targets))


def _whitening(gram: Tensor, view: Expanded, rows: int) -> Tensor:
    ridge = view.roughness(len(gram)) / rows + 1e-3 * gram.diagonal().mean()
    return torch.linalg.inv(torch.linalg.cholesky(gram + ridge.diag()))


def _forward_selection(gram: Tensor, covariances: Tensor) -> Tensor:
    """Adds the feature that explains most of the targets, until none adds more than noise would.

    `covariances` (features, targets) are scaled so that a useless feature's gain is χ² with one degree a target.
    """
    gram, covariances = gram.clone(), covariances.clone()
    chosen: list[int] = []
    floor = 1e-3 * gram.diagonal() + 1e-9
    while len(chosen) < MAX_TERMS:
        gains = covariances.square().sum(1) / (gram.diagonal().clamp(min=0) + floor)
        best = int(gains.argmax())
        if chosen and gains[best] < ENTRY + 2 * covariances.shape[1]:
            break
        chosen.append(best)
        along = gram[best] / gram[best, best].clamp(min=1e-9)
        covariances -= torch.outer(along, covariances[best])
        gram -= torch.outer(along, gram[best])
    return torch.tensor(chosen)
