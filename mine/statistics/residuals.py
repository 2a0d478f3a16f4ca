"""What `given` explains of x and of y, and what it leaves. Each side's terms are chosen without sight of the other."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mine.data.sample import combined
from mine.data.variables import Pairs, Variable, store_of
from mine.statistics.columns import (
    harmonics,
    indicators,
    leading,
    normal_scores,
    numbers_and_codes,
    ranks,
    standardised,
)
from mine.statistics.inference import units
from mine.statistics.regression import Basis, Selection, select_terms

WIDTH = 16  # columns of a side. Of more, principal components are modelled
SHAPES = 6  # harmonics of a side, shared among its columns
MAX_KURTOSIS = 5  # above it a column is ranked, lest a few rows decide the fit
MAX_TIED = 0.1  # the commonest value's share, above which a residual's rank would mostly show the fit
ROWS_AT_ONCE = 10_000  # more are modelled in random parts
REPEATS = 4  # rows a value, from which a column of numbers is conditioned on value by value
CONTEXTS = 4  # components of `given` along which a link may change its sign


class Explained(NamedTuple):
    """One side."""

    levels: np.ndarray  # (N, w): the residuals of its columns
    shapes: np.ndarray  # (N, s): the residuals of harmonics of those, which show spread and curves
    fitted: np.ndarray  # (N, f): the means and spreads that `given` predicts, where it predicts any
    terms: np.ndarray  # (2,): how many chosen terms the levels clearly needed, and how many the shapes
    is_modelled: bool  # whether the checks found nothing of `given` left in it
    errors: np.ndarray | None = None  # (N, w): its columns less their predictions, if all are there and continuous


class Residuals(NamedTuple):
    x: Explained
    y: Explained
    leverage: np.ndarray  # (N,)
    contexts: np.ndarray  # (N, c), standardised


class _Given(NamedTuple):
    numbers: np.ndarray  # (n, d)
    classes: np.ndarray  # (n, c) indicators
    basis: Basis
    is_whole: bool  # whether the basis holds every column


class _Side(NamedTuple):
    columns: np.ndarray  # (N, w), standardised
    is_continuous: np.ndarray  # (w,)
    has_shape: np.ndarray  # (w,): two values have none
    is_whole: bool


def residuals(pairs: Pairs, seed: int) -> Residuals:
    assert pairs.given is not None
    sides, parts = [_read(side, len(pairs)) for side in (pairs.x, pairs.y)], _parts(pairs, seed)
    order = np.concatenate(parts).argsort()
    *explained, leverages, contexts = zip(*(_model(pairs, sides, rows) for rows in parts), strict=True)
    leverage, joined = np.concatenate(leverages)[order], []
    for side, own in zip(sides, explained, strict=True):
        levels, shapes, fitted = (np.concatenate([part[at] for part in own])[order] for at in range(3))
        is_predicted = fitted.var(0) > 2 * leverage.mean() * (1 - leverage.mean())  # twice what noise would give
        is_modelled = all(part.is_modelled for part in own)
        is_modelled &= side.is_whole or any(other.is_whole for other in sides)
        terms = np.sum([part.terms for part in own], 0)
        errors = side.columns - fitted[:, : levels.shape[1]] if side.is_whole and side.is_continuous.all() else None
        joined.append(Explained(levels, shapes, fitted[:, is_predicted], terms, is_modelled, errors))
    width = min(own.shape[1] for own in contexts)
    return Residuals(joined[0], joined[1], leverage, np.concatenate([own[:, :width] for own in contexts])[order])


def _parts(pairs: Pairs, seed: int) -> list[np.ndarray]:
    unit = np.arange(len(pairs)) if pairs.groups is None else pairs.groups
    deck = np.argsort(np.random.default_rng(seed).permutation(unit.max() + 1)[unit], kind="stable")
    return np.array_split(deck, math.ceil(len(pairs) / ROWS_AT_ONCE))


def _read(variable: Variable, rows: int) -> _Side:
    numbers, codes = numbers_and_codes(variable, np.arange(rows))
    plain = standardised(numbers)
    plain = np.where(np.mean(plain**4, 0) > MAX_KURTOSIS, normal_scores(numbers), plain)
    columns = np.hstack([plain, standardised(indicators(codes))])
    kept = standardised(leading(columns, WIDTH))
    counts = [np.unique(column.round(9), return_counts=True)[1] for column in kept.T]
    is_continuous = np.array([own.max() < MAX_TIED * rows for own in counts], bool)
    return _Side(kept, is_continuous, np.array([len(own) > 2 for own in counts], bool), columns.shape[1] <= WIDTH)


def _model(pairs: Pairs, sides: list[_Side], rows: np.ndarray) -> tuple[Explained, Explained, np.ndarray, np.ndarray]:
    groups = None if pairs.groups is None else pairs.groups[rows]
    given = _read_given(pairs, rows, groups)
    fits = [_fit(side, rows, given, groups) for side in sides]
    # Both sides lose the terms of both, so that one good model is enough.
    basis = given.basis.extended(np.hstack([own.terms for _, _, selections in fits for own in selections]))
    space = np.hstack([standardised(ranks(given.numbers)), given.classes])
    neighbours = _neighbours(leading(space, WIDTH // 2), units(pairs)[rows])
    explained = []
    for side, (shapes, fitted, selections) in zip(sides, fits, strict=True):
        levels = basis.residuals(side.columns[rows])
        is_modelled = given.is_whole and selections[0].is_complete and not _are_alike(levels, neighbours)
        terms = np.array([own.clear for own in selections])
        explained.append(Explained(levels, basis.residuals(shapes), fitted, terms, is_modelled))
    return explained[0], explained[1], basis.leverage, standardised(leading(space, CONTEXTS))


def _read_given(pairs: Pairs, rows: np.ndarray, groups: np.ndarray | None) -> _Given:
    assert pairs.given is not None
    numbers, codes = numbers_and_codes(pairs.given, rows)
    labels = [*codes.T, *(column for column in numbers.T if _names_classes(column, groups))]
    labels = [np.unique(label, return_inverse=True)[1] for label in [np.zeros(len(rows)), *labels]]
    finest = int(np.argmax([label.max() for label in labels]))
    others = indicators(codes[:, np.arange(codes.shape[1]) + 1 != finest])
    lines, room = np.hstack([standardised(numbers), others]), len(rows) // 2
    bends = harmonics(ranks(numbers), range(1, 4))
    fixed = np.hstack([lines, bends]) if 10 * bends.shape[1] <= len(rows) else leading(lines, room)
    is_whole = lines.shape[1] <= room and numbers.shape[1] >= store_of(pairs.given).shape[1]
    basis = Basis(labels[finest], np.empty((len(rows), 0))).extended(leading(fixed, room))
    return _Given(numbers, indicators(codes), basis, is_whole)


def _names_classes(column: np.ndarray, groups: np.ndarray | None) -> bool:
    """With groups, only their own ids do: the values of a subject's age would take the subjects' levels with them."""
    values, codes = np.unique(column, return_inverse=True)
    if groups is None:
        return REPEATS * len(values) <= len(column)
    return not (values % 1).any() and len(values) == len(np.unique(groups)) == combined(codes, groups).max() + 1


def _fit(
    side: _Side, rows: np.ndarray, given: _Given, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, list[Selection]]:
    """The side's harmonics; its fitted means and spreads; and the terms for its columns and for its harmonics."""
    columns = side.columns[rows]
    first = select_terms(given.basis, given.numbers, given.classes, columns, groups)
    basis = given.basis.extended(first.terms)
    left, shaped = basis.residuals(columns), int(side.has_shape.sum())
    ranked = ranks(np.where(side.is_continuous, left, columns)[:, side.has_shape].round(9))
    shapes = standardised(harmonics(ranked, range(2, 2 + max(1, SHAPES // max(1, shaped)))))
    second = select_terms(given.basis, given.numbers, given.classes, shapes, groups)
    spreads = given.basis.extended(second.terms).predictions(shapes[:, :shaped])  # high in both tails
    return shapes, np.hstack([basis.predictions(columns), spreads]), [first, second]


def _neighbours(space: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """(2, m): rows, and for each its nearest in `given`. Those of one unit are alike anyway, and left out."""
    if not space.size:
        return np.empty((2, 0), np.int64)
    rows = np.arange(len(space))
    jittered = space + 1e-6 * np.random.default_rng(0).random(space.shape)  # or all ties would pick one row
    nearest = KDTree(jittered).query(jittered, [2], eps=0.5)[1][:, 0]
    return np.stack([rows, nearest])[:, unit != unit[nearest]]


def _are_alike(levels: np.ndarray, neighbours: np.ndarray) -> bool:
    """Whether neighbours' residuals correlate, by 3 standard errors. Many pairs come twice, hence the 2."""
    products = levels[neighbours[0]] * levels[neighbours[1]]
    return bool((products.sum(0) > 3 * np.sqrt(2 * np.square(products).sum(0)) + 1e-9).any())
