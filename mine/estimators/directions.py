"""The few weighted sums of a side's columns on which the other side depends, by projection pursuit.

    G ≈ Σₘ F(x wₘ) Cₘ    (Friedman and Stuetzle, 1981)

G holds features of the other side, and F a line and some harmonics. x is whitened first, so that it matters neither
how its columns were mixed nor how faint a direction is. A sum is added while the information of this regression,
-½ ln det of its errors' covariance, rises by more than chance.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mine.estimators.cca import covariance
from mine.estimators.columns import Columns, Standardised
from mine.estimators.limits import CHOICE_ROWS, NARROW
from mine.transforms import harmonics, whitening

MAX_DIRECTIONS = 4
SEARCHED_ROWS = CHOICE_ROWS // 2
REFINEMENTS = 8  # Gauss-Newton steps
EVIDENCE = 3.0  # standard errors by which a sum, or a column's weight in one, must stand out


class Directions(NamedTuple):
    standardises: Standardised | None  # None: the sums are of the normal scores
    weights: Tensor  # (D, M) float64, for sums of variance 1
    information: float  # nats

    @property
    def are_columns(self) -> bool:
        """Whether they show nothing that single columns do not."""
        return int(self.weights.any(1).sum()) <= self.weights.shape[1]

    def sums(self, columns: Columns) -> Tensor:
        """(N, M)."""
        numbers = self.standardises.exactly(columns.raw) if self.standardises else columns.normal.double()
        return (numbers @ self.weights).float()


class _Regression(NamedTuple):
    directions: Tensor  # (A, M), of length 1 in whitened coordinates
    errors: Tensor  # (N, Q), whitened
    slopes: Tensor  # (N, M, Q): of the prediction along each direction, on the scale of `errors`
    information: float


def find_both(x: Columns, y: Columns) -> tuple[Directions, Directions]:
    """The wider side goes first, and what is found there guides the other."""
    if x.raw.shape[1] < y.raw.shape[1]:
        return find_both(y, x)[::-1]
    first = find_directions(x, _targets(y, y.normal))
    return first, find_directions(y, _targets(x, first.sums(x) if first.weights.numel() else x.normal))


def find_directions(side: Columns, targets: Tensor) -> Directions:
    """In the columns as they are, and in their normal scores."""
    width, standardises = side.raw.shape[1], Standardised.fit(side.raw)
    rows = min(len(targets), SEARCHED_ROWS) / side.design_effect
    if not (2 <= width <= min(2 * NARROW, rows / 4) and targets.numel()):
        return Directions(None, torch.eye(width, int(width == 1), dtype=torch.float64), 0.0)
    raw, normal = standardises.exactly(side.raw[:SEARCHED_ROWS]), side.normal[:SEARCHED_ROWS].double()
    found = [Directions(standardises, *_pursue(raw, targets, rows))]
    if functional.cosine_similarity(raw, normal, dim=0).min() < 1 - 1 / math.sqrt(
        rows
    ):  # some column is far from normal
        found.append(Directions(None, *_pursue(normal, targets, rows)))
    return max(found, key=lambda directions: directions.information)


def curves(sums: Tensor, rows: float) -> Tensor:
    """F, (N, M) -> (N, M, K). The harmonics are those of Φ(sum / 2), which still tells rows in the tails apart."""
    waves = harmonics(torch.special.ndtr(sums / 2)[..., None], _orders(rows))
    return torch.cat([sums[..., None], waves], -1)


def _orders(rows: float) -> Tensor:
    return torch.arange(2, 2 + min(round(rows ** (1 / 3)), 3 * MAX_DIRECTIONS))


def _targets(other: Columns, numbers: Tensor) -> Tensor:
    """G, (N, Q) and whitened: the other side's `numbers`, their first bends if they are few, and its classes."""
    numbers, blocks = numbers[:SEARCHED_ROWS], [block[:SEARCHED_ROWS] for block in other.indicators]
    if numbers.shape[1] > 2 * NARROW:
        return numbers[:, :0]
    orders = torch.arange(2, 2 + 3 * MAX_DIRECTIONS // max(numbers.shape[1], MAX_DIRECTIONS))
    features = torch.cat([numbers, harmonics(torch.special.ndtr(numbers)[..., None], orders).flatten(1), *blocks], 1)
    centred = features - features.mean(0)
    return centred @ whitening(centred)[:, : NARROW // 2]


def _pursue(numbers: Tensor, targets: Tensor, rows: float) -> tuple[Tensor, float]:
    """The weights (D, M) of these standardised columns, and the information less what chance gives."""
    numbers = numbers - numbers.mean(0)
    whitens = whitening(numbers)
    white = (numbers @ whitens).float()
    width, columns = white.shape[1], functional.normalize(covariance(white.double(), numbers), dim=0).float()
    random = torch.randn(width, NARROW // 2, generator=torch.Generator().manual_seed(0))
    usual = torch.cat([columns, torch.eye(width), functional.normalize(random, dim=0)], 1)
    usual_curves = _orthonormal(curves(white @ usual, rows))
    freedom = width + (len(_orders(rows)) + 1) * targets.shape[1]
    # 2 N I is χ² for one direction. The search tries about exp(width / 2) unrelated ones.
    chance = (freedom + (EVIDENCE + math.sqrt(width)) * math.sqrt(2 * freedom)) / (2 * rows - freedom / 2)

    best = _Regression(white.new_empty(width, 0), targets, targets[:, :0], 0.0)
    for _ in range(min(width, MAX_DIRECTIONS) if chance > 0 else 0):
        guesses = _by_moments(white, best.errors)
        each = (usual_curves, _orthonormal(curves(white @ guesses, rows)))
        fits = torch.cat([(features.mT @ best.errors).square().sum((1, 2)) for features in each])
        guess = torch.cat([usual, guesses], 1)[:, fits.argmax(), None]
        tried = _refined(white, torch.cat([best.directions, guess], 1), targets, rows)
        if not tried.information > best.information + chance:
            break
        best = tried
    weights = whitens @ best.directions.double()
    if weights.numel():
        weights = _pruned(weights, best, whitens, numbers, targets, rows)
    return weights, best.information - chance * weights.shape[1]


def _by_moments(white: Tensor, errors: Tensor) -> Tensor:
    """(A, 4): where the errors shift x's mean most (Li, 1991), and where they change its spread (Li, 1992)."""
    means = white.T @ errors
    spreads = torch.stack([(white * column[:, None]).T @ white for column in errors.T[: 2 * MAX_DIRECTIONS]])
    return torch.cat(
        [torch.linalg.eigh(kernel)[1][:, -2:] for kernel in (means @ means.T, (spreads @ spreads).sum(0))], 1
    )


def _orthonormal(features: Tensor) -> Tensor:
    """(N, C, K) -> (C, N, K)."""
    centred = (features - features.mean(0)).transpose(0, 1)
    root = torch.linalg.cholesky(_with_ridge((centred.mT @ centred).double() / len(features)))
    return centred @ torch.linalg.inv(root).mT.float()


def _with_ridge(gram: Tensor) -> Tensor:
    """Neighbouring harmonics are much alike, and float32 could not tell them apart."""
    return gram + 1e-4 * torch.eye(gram.shape[-1])


def _regress(white: Tensor, directions: Tensor, targets: Tensor, rows: float) -> _Regression:
    sums, step = white @ directions, 1e-2
    features = curves(sums, rows)
    centred = (features - features.mean(0)).flatten(1)
    weights = torch.linalg.solve(_with_ridge(covariance(centred, centred)), covariance(centred, targets)).float()
    errors = targets - centred @ weights
    root = torch.linalg.cholesky(_with_ridge(covariance(errors, errors)))
    whitens = torch.linalg.inv(root).T.float()
    rises = (curves(sums + step, rows) - features) / step
    slopes = torch.einsum("nmk,mkq->nmq", rises, (weights @ whitens).unflatten(0, features.shape[1:]))
    return _Regression(directions, errors @ whitens, slopes, -float(root.diagonal().log().sum()))


def _refined(white: Tensor, directions: Tensor, targets: Tensor, rows: float) -> _Regression:
    """Gauss-Newton steps, on each direction as if the others stood still."""
    best = _regress(white, directions, targets, rows)
    for _ in range(REFINEMENTS):
        pulls, curvatures = (best.slopes * best.errors[:, None]).sum(2), best.slopes.square().sum(2)
        hessians = torch.stack([covariance(white * column[:, None], white) for column in curvatures.T])
        moves = torch.linalg.solve(_with_ridge(hessians), covariance(pulls, white)).T.float()
        tried = _regress(white, functional.normalize(best.directions + moves, dim=0), targets, rows)
        has_settled = not tried.information > best.information + 1 / rows
        best = max(best, tried, key=lambda regression: regression.information)
        if has_settled:
            break
    return best


def _pruned(
    weights: Tensor, fit: _Regression, whitens: Tensor, numbers: Tensor, targets: Tensor, rows: float
) -> Tensor:
    """Without the columns whose weights are only noise, if that loses no more than noise would give."""
    errors = whitens.norm(dim=1, keepdim=True) / (rows * fit.slopes.square().sum(2).mean(0)).sqrt()
    is_used = (weights.abs() > 2 * EVIDENCE * errors).any(1, keepdim=True)
    if is_used.all() or not is_used.any():
        return weights
    kept = weights * is_used
    kept = kept / (numbers @ kept).std(0)
    lost = fit.information - _regress(numbers.float(), kept.float(), targets, rows).information
    return kept if lost < EVIDENCE * int((~is_used).sum()) * weights.shape[1] / rows else weights
