"""Least squares on functions of `given`, which are added and pruned a few at a time, as in MARS (Friedman, 1991).

On offer: lines, waves of any frequency, steps at any place, bends of the fit so far, and products of these.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.linalg import qr
from scipy.special import ndtr, ndtri

from mine.statistics.columns import leading, standardised, waves
from mine.statistics.conditional import TINY, sums_by

CLEAR, FAINT = 22.0, 8.0  # a term's χ². The best of some 50,000 useless ones seldom reaches the first
ROUNDS, TERMS_A_ROUND = 12, 8
ROWS_A_TERM = 4
MAX_KURTOSIS = 5  # above it a column's tails are pulled in, lest a few rows decide the fit
WIDTH = 32  # columns that are modelled one by one. Of more, principal components are


@dataclass(frozen=True)
class Basis:
    """Weighted least squares on one column's classes and on `columns` (n, k), orthonormal once weighted."""

    classes: np.ndarray  # (n,) codes with no gaps; all 0 for just a constant
    root: np.ndarray  # (n, 1): the square roots of the rows' weights
    columns: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray) -> Self:
        return cls(classes, np.ones((len(classes), 1)), np.empty((len(classes), 0)))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """(n, d), times `root`."""
        means = sums_by(self.classes, self.root**2 * values) / sums_by(self.classes, self.root**2)
        values = self.root * (values - means[self.classes])
        return values - self.columns @ (self.columns.T @ values)

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return values - self.residuals(values) / self.root

    def extended(self, *terms: np.ndarray) -> Self:
        new, triangle, _ = qr(self.residuals(standardised(np.hstack(terms))), mode="economic", pivoting=True)
        return replace(self, columns=np.hstack([self.columns, new[:, triangle.diagonal() ** 2 > TINY**2 * len(new)]]))

    @property
    def leverage(self) -> np.ndarray:
        """(n, 1): each row's weight in its own fitted value."""
        in_class = self.root**2 / sums_by(self.classes, self.root**2)[self.classes]
        return in_class + np.square(self.columns).sum(1, keepdims=True)


class Regressors(NamedTuple):
    numbers: np.ndarray  # (n, d)
    indicators: np.ndarray  # (n, c)
    lines: np.ndarray  # (n, l): the terms that need no search
    units: np.ndarray  # (n,): rows whose noise may be alike
    in_time: bool


class Selection(NamedTuple):
    lean: np.ndarray  # (n, k): the lines and terms that take away more error than they bring
    clear: np.ndarray  # (n, c): the terms that were found beyond doubt
    faint: np.ndarray  # (n, f): those last tried
    needed: np.ndarray  # (c, t): whether a target needs a clear term
    is_complete: bool  # whether it ended for want of clear terms, and not of rows or rounds


def select_terms(basis: Basis, given: Regressors, targets: np.ndarray, *known: np.ndarray) -> Selection:
    """The terms that `basis` lacks to explain `targets` (n, t), starting from those `known`."""
    numbers = standardised(leading(given.numbers, WIDTH))
    if numbers.shape[1] > 1:  # many columns often act through one weighted sum
        numbers = np.hstack([standardised(leading(numbers @ np.linalg.lstsq(numbers, targets)[0], 1)), numbers])
    places = _places(tamed(numbers))
    slopes = [np.tanh(12 * (places - middle)) for middle in np.arange(1, 8) / 8]
    atoms = np.hstack([numbers, numbers**2, waves(places, range(1, 11)), *slopes, given.indicators[:, :WIDTH]])
    plain = np.hstack([np.ones((len(atoms), 1)), numbers, waves(places, range(2, 5)), given.indicators])[:, :WIDTH]
    linear, terms, faint = basis.extended(given.lines), np.hstack([atoms[:, :0], *known]), atoms[:, :0]
    for _ in range(ROUNDS):
        model, count = linear.extended(terms), terms.shape[1]
        aims = targets / np.maximum(model.residuals(targets).std(0), TINY)
        if atoms.size and aims.size:
            candidates = _shortlist(atoms, np.hstack([plain, terms[:, :WIDTH]]), numbers, model, aims)
            faint = candidates[:, forward(model, candidates, aims)]
        terms = np.hstack([terms, faint])
        kept, strengths = backward(linear, terms, aims, given, np.full(terms.shape[1], CLEAR))
        terms, is_complete = terms[:, kept], bool((kept < count).all())
        if is_complete or ROWS_A_TERM * len(kept) > len(terms):
            break
    lean, least = np.hstack([given.lines, terms]), np.repeat([FAINT, CLEAR], [given.lines.shape[1], len(kept)])
    if given.lines.shape[1] <= WIDTH:
        lean = lean[:, backward(basis, lean, aims, given, least)[0]]
    return Selection(lean, terms, faint, strengths > CLEAR, is_complete)


def _shortlist(
    atoms: np.ndarray, factors: np.ndarray, numbers: np.ndarray, model: Basis, aims: np.ndarray
) -> np.ndarray:
    """(n, m): the products of an atom and a factor that lie closest to a residual, and terms cut to fit one."""
    left, narrow, weights = model.residuals(aims), atoms.astype(np.float32), (factors * model.root).astype(np.float32)
    norms = np.square(weights).T @ np.square(narrow) + TINY
    fits = np.stack([np.square((weights * aim[:, None]).T @ narrow) / norms for aim in left.T.astype(np.float32)])
    factor, atom = np.unravel_index(np.argsort(-fits.max(0), axis=None)[: ROUNDS * TERMS_A_ROUND], norms.shape)
    found = [factors[:, factor] * atoms[:, atom]]
    for target in np.argsort(-fits.max((1, 2)))[:2]:
        index = standardised(model.fitted(aims[:, [target]]).round(9))  # or a constant would show its rounding
        found += [np.tanh(2 * (index - np.linspace(-1.5, 1.5, 7))), index**2, index**3]
        for weight in factors.T[np.union1d([0], fits[target].max(1).argmax())]:
            aim = weight * left[:, target] * model.root[:, 0]
            found += [weight[:, None] * cut(numbers, aim - aim.mean()) for cut in (_steps, _waves)]
    return np.hstack(found)


def _steps(columns: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """For each column, the step that fits `aim` best."""
    order, below = columns.argsort(0), np.arange(1, len(aim))[:, None]
    ordered = np.take_along_axis(columns, order, 0)
    fits = np.square(aim[order].cumsum(0)[:-1]) / (below * (len(aim) - below))
    return columns > ordered[(fits * (np.diff(ordered, axis=0) > TINY)).argmax(0), np.arange(columns.shape[1])] + TINY


def _waves(columns: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """For each column, the cosine and sine at the periodogram's peak. Fast waves are many, so they must fit better."""
    size = next_fast_len(4 * len(aim), real=True)
    waves, cost = [np.empty((len(aim), 0))], 2 * (aim @ aim) * np.log(np.maximum(np.arange(1, size // 2) / 8, 1))
    for place in _places(columns).T * (len(aim) - 1):
        power = np.abs(rfft(np.bincount(place.round().astype(np.int64), aim), size)) ** 2
        peak = (power[1:-1] - cost).argmax() + 1
        before, top, after = np.sqrt(power[peak - 1 : peak + 2])
        vertex = peak + np.clip((after - before) / (2 * (2 * top - before - after) + TINY), -1, 1)  # of a parabola
        phase = (2 * np.pi * vertex / size * place % (2 * np.pi)).astype(np.float32)
        phase -= np.arctan2(np.sin(phase) @ aim, np.cos(phase) @ aim)
        waves.append(np.stack([np.cos(phase), np.sin(phase)], 1))
    return np.hstack(waves)


def _places(columns: np.ndarray) -> np.ndarray:
    """From 0 to 1."""
    return (columns - columns.min(0)) / (np.ptp(columns, axis=0) + TINY**2)


def bends(columns: np.ndarray, orders: range) -> np.ndarray:
    return waves(_places(tamed(columns)), orders)


def tamed(columns: np.ndarray, max_kurtosis: float = MAX_KURTOSIS) -> np.ndarray:
    """Standardised, and where the tails are heavy, mapped to normal scores along a broken line with few knots.

    Plain ranks would be jagged, and in a rising series a row's rank gives its future away.
    """
    plain, scores = standardised(columns), np.linspace(-1, 1, 2 + round(len(columns) ** (1 / 3)))
    shares = [0, *ndtr(scores[1:-1] * ndtri(1 - 1 / len(columns))), 1]
    for at in np.flatnonzero(np.mean(np.square(plain**2), 0) > max_kurtosis):
        plain[:, [at]] = standardised(np.interp(plain[:, [at]], np.quantile(plain[:, at], shares), scores))
    return plain


def forward(model: Basis, candidates: np.ndarray, aims: np.ndarray) -> list[int]:
    """The candidates that add most to `model`, in turn. An outlier's χ² is discounted as by a sandwich."""
    candidates, left = model.residuals(candidates), model.residuals(aims)
    squares, sums = np.square(candidates), candidates.T @ left
    norms, taken = squares.sum(0)[:, None], left[:, :0]
    inflation = np.maximum(squares.T @ np.square(left) / (norms * left.var(0) + TINY), 1)
    chosen: list[int] = []
    for _ in range(TERMS_A_ROUND):
        gains = np.square(sums) / np.where(norms > TINY * len(left), norms, np.inf) / (left.var(0) + TINY) / inflation
        if gains.max() < FAINT:
            break
        chosen.append(int(gains.max(1).argmax()))
        term = (candidates[:, chosen[-1:]] - taken @ (taken.T @ candidates[:, chosen[-1:]])) / norms[chosen[-1]] ** 0.5
        overlap, explained, taken = candidates.T @ term, term.T @ left, np.hstack([taken, term])
        sums, norms, left = sums - overlap @ explained, norms - overlap**2, left - term @ explained
    return chosen


def backward(
    basis: Basis, terms: np.ndarray, aims: np.ndarray, given: Regressors, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drops the weakest term until each has its `least` χ² for some aim. Gives those left, and their χ² for all aims.

    The χ² that decides is a sandwich, so that no outlier, level of a group or slow noise passes for a term.
    """
    terms, aims, free = basis.residuals(terms), basis.residuals(aims), len(aims) - basis.leverage.sum()
    _, triangle, order = qr(terms, mode="raw", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(triangle.diagonal() ** 2 > TINY**2 * len(terms))])
    duals = np.linalg.pinv(terms[:, kept]).T  # a value's product with each is that term's slope
    while len(kept) and aims.size:
        slopes = duals.T @ aims
        left = aims - terms[:, kept] @ slopes
        plain = np.square(duals).sum(0)[:, None] * (left.var(0) + TINY)
        at = np.arange(len(kept)), (slopes**2 / plain).argmax(1)
        errors = duals * left[:, at[1]]
        by_row, by_unit = np.square(errors).sum(0), np.square(sums_by(given.units, errors)).sum(0)
        long_run = by_row * (4 * by_row / (np.square(np.diff(errors.T)).sum(1) + TINY**4) - 1)  # as for an AR(1)
        margins = slopes[at] ** 2 / np.max([plain[at], by_row, by_unit, long_run * given.in_time], 0) / least[kept]
        if margins.min() * (free - len(kept)) > len(aims):
            return kept, slopes**2 / plain
        dropped = duals[:, [weakest := margins.argmin()]]
        duals = np.delete(duals - dropped @ (dropped.T @ duals) / np.square(dropped).sum(), weakest, 1)
        kept = np.delete(kept, weakest)
    return kept[:0], aims[:0]
