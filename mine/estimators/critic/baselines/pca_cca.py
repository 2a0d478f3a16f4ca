"""A Gaussian critic on the canonical correlations of the two sides' leading principal components.

Cutting each side to a few components is what keeps it sound where columns rival rows in number.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.estimators.critic.baselines.base import Candidate
from mine.estimators.critic.baselines.features import LinearMap, summaries
from mine.estimators.critic.preprocessing.fit import sample
from mine.estimators.critic.preprocessing.start import BLOCK_ROWS, log_ratios
from mine.nn.gaussian import gaussian_factors

WIDTHS = (4, 8, 16, 32, 64, 128, 256)  # the numbers of components to try
OVERFITTED = 0.5  # nats lost to a narrower fit, after which no wider one is tried
MAX_CORRELATION = 0.999
SCALES = (1.0, 0.5)  # of the scores. Correlations that were fitted on few rows are too sure


@dataclass(frozen=True)
class PcaCca:
    name: ClassVar[str] = "PCA and CCA"
    is_normalised: ClassVar[bool] = False

    x: LinearMap
    y: LinearMap
    correlations: Tensor

    def score_all(self, x: Variable, y: Variable, rows: np.ndarray, device: torch.device) -> Tensor:
        u, v = gaussian_factors(self.x(x, rows), self.y(y, rows), self.correlations)
        return u.to(device) @ v.to(device).T


def candidates(x: Variable, y: Variable, fold: Fold) -> Iterator[Candidate]:
    """None for narrow tables, where the network's own start is this already."""
    if all(isinstance(side, Table) and len(side.numeric_names) <= WIDTHS[1] for side in (x, y)):
        return
    if any(isinstance(side, Table) and side.is_label for side in (x, y)):
        return
    train, validation = sample(y, sample(x, fold.train)), sample(y, sample(x, fold.validation))
    most = min(WIDTHS[-1], len(train) // 4)
    for x_summary, y_summary in product(summaries(x), summaries(y)):
        x_map, a = LinearMap.principal(x, x_summary, train, most, by_column=False)
        y_map, b = LinearMap.principal(y, y_summary, train, most, by_column=False)
        if not (a.numel() and b.numel()):
            continue
        held_a, held_b = x_map(x, validation), y_map(y, validation)
        width = _best_width(a, b, held_a[: 2 * BLOCK_ROWS], held_b[: 2 * BLOCK_ROWS])
        fit = partial(_fitted, x_map, y_map, width)
        yield Candidate(fit([a], [b]), partial(fit, [a, held_a], [b, held_b]))


def _fitted(x_map: LinearMap, y_map: LinearMap, width: int, a: list[Tensor], b: list[Tensor]) -> PcaCca:
    left, right, rho = _canonical(torch.cat(a), torch.cat(b), width)
    return PcaCca(x_map.then(left), y_map.then(right), rho)


def _best_width(a: Tensor, b: Tensor, held_a: Tensor, held_b: Tensor) -> int:
    bounds: dict[int, float] = {}
    for width in sorted({min(width, max(a.shape[1], b.shape[1])) for width in WIDTHS}):
        left, right, rho = _canonical(a, b, width)
        u, v = gaussian_factors(held_a[:, :width] @ left, held_b[:, :width] @ right, rho)
        # A bound that cannot pass ln(rows) ties once the pairs are told apart, and then the margin decides.
        margin = float((u * v).sum(1).mean().clamp(min=0))
        bounds[width] = max(float(log_ratios(scale * u, v).mean()) for scale in SCALES) + 1e-3 * np.log1p(margin)
        if bounds[width] < max(bounds.values()) - OVERFITTED:
            break
    return max(bounds, key=bounds.__getitem__)


def _canonical(a: Tensor, b: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Directions of unit variance within the first `width` columns of each side, and their correlations."""
    a, b = a[:, :width], b[:, :width]
    whiten_a, whiten_b = (
        torch.linalg.inv(torch.linalg.cholesky((side.T @ side).double() / len(side))).T for side in (a, b)
    )
    left, rho, right = torch.linalg.svd(whiten_a.T @ (a.T @ b).double() / len(a) @ whiten_b, full_matrices=False)
    return (whiten_a @ left).float(), (whiten_b @ right.T).float(), rho.clamp(max=MAX_CORRELATION).float()
