"""Least squares on functions of `given`, which are chosen a few at a time, as in MARS (Friedman, 1991).

Always in: the classes of one column, and each column's line and first bends. On offer: waves of any frequency, steps
at any place, bends of the fit so far, and the products of these with the terms already chosen.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.sparse import csr_array

from mine.statistics.columns import harmonics, leading, ranks, standardised

CLEAR, FAINT = 22.0, 8.0  # a term's χ². The best of some 50,000 useless ones seldom reaches the first
ROUNDS, TERMS_A_ROUND = 20, 8
ROWS_A_TERM = 8
FOLDS = 8
SHORTLIST = 96  # of the candidates, which are then weighed exactly
CURVED_COLUMNS = 24  # of more, principal components are bent
FACTORS = 48  # at most, of the plain bends, of the classes, and of the chosen terms


@dataclass(frozen=True)
class Basis:
    """The span of one column's classes and of `columns` (n, k), which are orthonormal and orthogonal to those."""

    classes: np.ndarray  # (n,) codes with no gaps; all 0 for just a constant
    columns: np.ndarray

    def residuals(self, values: np.ndarray) -> np.ndarray:
        values = values - self._class_means(values)
        return values - self.columns @ (self.columns.T @ values)

    def predictions(self, values: np.ndarray) -> np.ndarray:
        """Cross-fitted, but for the classes' means. A plain fit leans towards each row, and so gives its value away."""
        fitted = self._class_means(values)
        centred, ridge = values - fitted, 1.001 * np.eye(self.columns.shape[1])
        whole = self.columns.T @ centred
        for rows in np.array_split(np.random.default_rng(0).permutation(len(values)), FOLDS):
            own = self.columns[rows]
            fitted[rows] += own @ np.linalg.solve(ridge - own.T @ own, whole - own.T @ centred[rows])
        return fitted.clip(values.min(0), values.max(0))

    def _class_means(self, values: np.ndarray) -> np.ndarray:
        return (sums_by(self.classes, values) / np.bincount(self.classes)[:, None])[self.classes]

    def extended(self, terms: np.ndarray) -> Self:
        new = self.residuals(standardised(terms))
        values, vectors = np.linalg.eigh(new.T @ new)
        kept = values > 1e-8 * len(new)
        return replace(self, columns=np.hstack([self.columns, new @ (vectors[:, kept] / np.sqrt(values[kept]))]))

    @property
    def leverage(self) -> np.ndarray:
        """(n,): each row's weight in its own fitted value."""
        return 1 / np.bincount(self.classes)[self.classes] + np.square(self.columns).sum(1)


class Selection(NamedTuple):
    terms: np.ndarray  # (n, k)
    clear: int  # how many were beyond doubt
    is_complete: bool  # whether it ended for want of clear terms, and not of rows or rounds


def sums_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(n,) and (n, d) -> (codes, d)."""
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ values


def select_terms(
    basis: Basis, numbers: np.ndarray, classes: np.ndarray, targets: np.ndarray, groups: np.ndarray | None
) -> Selection:
    """The terms that `basis` lacks to explain `targets` (n, t), from given's `numbers` and indicators of `classes`."""
    rows, numbers = len(targets), standardised(leading(numbers, CURVED_COLUMNS))
    if numbers.shape[1] > 1:  # many columns often act through one weighted sum
        numbers = np.hstack([standardised(numbers @ np.linalg.lstsq(numbers, targets[:, :2])[0]), numbers])
    ranked = ranks(numbers)
    slopes = [np.tanh(12 * (ranked - middle)) for middle in np.arange(1, 8) / 8]
    atoms = np.hstack([numbers, numbers**2, harmonics(ranked, range(1, 11)), *slopes, classes[:, :FACTORS]])
    plain = np.hstack([np.ones((rows, 1)), np.hstack([numbers, harmonics(ranked, range(2, 5))])[:, :FACTORS]])
    terms, clear = np.empty((rows, 0)), 0
    for _ in range(ROUNDS if atoms.size and targets.size else 0):
        left = basis.residuals(targets)
        factors = np.hstack([plain, terms[:, :FACTORS]])
        candidates = _shortlist(atoms, factors, numbers, standardised(left), basis.predictions(targets))
        chosen, strengths = _choose(basis.residuals(candidates), left, groups, 1 - basis.leverage.mean())
        found = np.flatnonzero(np.array(strengths) > CLEAR)
        if not len(found):  # faint terms mostly fit noise, so they are taken once, at the end
            return Selection(np.hstack([terms, candidates[:, chosen]]), clear, is_complete=True)
        new = candidates[:, chosen[: found[-1] + 1]]
        terms, basis, clear = np.hstack([terms, new]), basis.extended(new), clear + len(found)
        if ROWS_A_TERM * terms.shape[1] > rows:
            break
    return Selection(terms, clear, is_complete=not clear)


def _shortlist(
    atoms: np.ndarray, factors: np.ndarray, numbers: np.ndarray, left: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """(n, m): the products of an atom and a factor that lie closest to a residual, and terms cut to fit one."""
    narrow, weights = atoms.astype(np.float32), factors.astype(np.float32)
    norms = np.square(weights).T @ np.square(narrow) + 1e-6
    fits = np.stack([np.square((weights * own[:, None]).T @ narrow) / norms for own in left.T.astype(np.float32)])
    factor, atom = np.unravel_index(np.argsort(-fits.max(0), axis=None)[:SHORTLIST], norms.shape)
    found = [factors[:, factor] * atoms[:, atom]]
    for target in np.argsort(-fits.max((1, 2)))[:2]:
        index = standardised(fitted[:, [target]])
        found += [np.tanh(2 * (index - np.linspace(-1.5, 1.5, 7))), index**2, index**3]
        for weight in factors.T[np.union1d([0], np.argsort(-fits[target].max(1))[:2])]:
            aim = weight * left[:, target]
            found += [weight[:, None] * own for own in (_steps(numbers, aim), _waves(numbers, aim))]
    return standardised(np.hstack(found))


def _steps(columns: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """For each column, the step that fits `aim` best."""
    order, below = columns.argsort(0), np.arange(1, len(aim))[:, None]
    ordered = np.take_along_axis(columns, order, 0)
    fits = np.square((aim - aim.mean())[order].cumsum(0)[:-1]) / (below * (len(aim) - below))
    return columns > ordered[(fits * (np.diff(ordered, axis=0) > 1e-9)).argmax(0), np.arange(columns.shape[1])] + 1e-9


def _waves(columns: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """For each column, the cosine and sine at the peak of the periodogram of `aim`."""
    cells, size = 2 * len(aim), next_fast_len(8 * len(aim), real=True)
    waves = [np.empty((len(aim), 0))]
    for column in columns.T:
        place = (column - column.min()) / (np.ptp(column) or 1) * cells
        spectrum = rfft(np.bincount(place.round().astype(np.int64), aim - aim.mean()), size)[: size // 4]
        peak = np.abs(spectrum).argmax()
        phase = 2 * np.pi * peak / size * place + np.angle(spectrum[peak])
        waves.append(np.stack([np.cos(phase), np.sin(phase)], 1))
    return np.hstack(waves)


def _choose(
    candidates: np.ndarray, left: np.ndarray, groups: np.ndarray | None, free: float
) -> tuple[list[int], list[float]]:
    """Forward selection. The χ² is a sandwich, so that neither an outlier nor a group's own level passes for a term.

    `free` is the share of the noise's variance that the residuals `left` still hold.
    """
    chosen: list[int] = []
    strengths, is_open = [], np.ones(candidates.shape[1], bool)
    for _ in range(TERMS_A_ROUND):
        squares, sums = np.square(candidates), candidates.T @ left
        norms, variances = squares.sum(0)[:, None] + 1e-12, squares.T @ np.square(left) + 1e-12
        is_open &= norms[:, 0] > 1e-6 * len(left)
        gains = np.square(sums) / norms / (np.square(left).sum(0) + 1e-12) * is_open[:, None]
        gains *= np.square(sums) > FAINT * variances
        best, target = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[best, target]:
            break
        is_open[best], term = False, candidates[:, [best]] / np.sqrt(norms[best])
        after = left - term @ (term.T @ left)
        errors = candidates[:, best] * after[:, target]
        by_group = errors if groups is None else np.bincount(groups, errors)
        variance = max(errors @ errors, by_group @ by_group, norms[best, 0] * after[:, target].var(), 1e-12)
        variance /= max(free - len(chosen) / len(left), 1e-3)
        if sums[best, target] ** 2 > FAINT * variance:
            chosen.append(int(best))
            strengths.append(float(sums[best, target] ** 2 / variance))
            candidates, left = candidates - term @ (term.T @ candidates), after
    return chosen, strengths
