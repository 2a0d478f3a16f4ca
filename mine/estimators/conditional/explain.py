"""Takes out of x and y what `given` explains. A map of a side that is one to one for each z keeps I(x; y | z)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from mine.data.sample import combined
from mine.data.tables import join, with_numbers
from mine.data.variables import Pairs, Table, Variable
from mine.errors import Notice
from mine.estimators.conditional.location_scale import LocationScale, fit_location_scale
from mine.estimators.conditional.regression import (
    CLEAR,
    ROWS_A_TERM,
    WIDTH,
    Basis,
    Regressors,
    bends,
    select_terms,
    tamed,
)
from mine.estimators.conditional.warps import best_warp, unwrapped
from mine.statistics.columns import common_classes, leading, numbers_and_codes, ranks, standardised, waves
from mine.statistics.conditional import FEW, TINY, Residuals, conditional_test

MAX_TIED = 0.1  # the commonest value's share, above which a residual would mostly show the fit
ROWS_AT_ONCE = 10_000  # more are modelled in random parts
CLOCK = "(time)"  # a column of `given` by this name serves the model alone


class Explained(NamedTuple):
    pairs: Pairs  # of u, v and z*
    blurred: Callable[[np.random.Generator], Pairs]  # the same, with the fit's error a second time
    p_value: float  # its share of the level is counted in
    warnings: list[Notice]


class Side(NamedTuple):
    numbers: np.ndarray  # (N, d)
    codes: np.ndarray  # (N, c)
    is_whole: bool  # whether these are all of a table's columns
    columns: np.ndarray  # (N, w): what is modelled, standardised
    normalised: np.ndarray  # the indices, among both `numbers` and `columns`, of those that get a warp and a scale


def explain(pairs: Pairs, seed: int) -> Explained:
    known = pairs.given
    assert known is not None
    if pairs.clock is not None:
        known = join(known, Table(pairs.clock, (CLOCK,), known.codes[:, :0], (), ()))
        pairs = replace(pairs, given=known)
    unit = np.arange(len(pairs)) if pairs.groups is None else pairs.groups
    deck = np.argsort(np.random.default_rng(seed).permutation(unit.max() + 1)[unit], kind="stable")
    parts = [np.sort(rows) for rows in np.array_split(deck, math.ceil(len(pairs) / ROWS_AT_ONCE))]
    x, y, z = read(pairs.x, pairs.y, known, asked=2)
    columns, split = np.hstack([x.columns, y.columns]), x.columns.shape[1]
    raw = np.hstack([x.numbers[:, x.normalised], y.numbers[:, y.normalised]])
    is_scaled = np.isin(np.arange(columns.shape[1]), np.r_[x.normalised, split + y.normalised])
    fits: list[LocationScale] = []
    tested, stretch = [], math.isqrt(len(pairs)) if pairs.time_gap and pairs.groups is None else 1
    for rows in parts:
        given, basis, finest = _regressors(z, pairs, rows, columns[rows])
        pilot = select_terms(basis, given, before := columns[rows])
        if not fits:  # all parts get the same warps
            model = basis.extended(given.lines, pilot.clear)
            for at, column in zip(np.flatnonzero(is_scaled), raw.T, strict=True):
                columns[:, [at]] = best_warp(column[:, None], rows, model, model.fitted(before[:, [at]]))
        if not np.allclose(before, columns[rows]):
            pilot = select_terms(basis, given, columns[rows])
        fits.append(fit_location_scale(basis, given, columns[rows], is_scaled, pilot))
        tested.append(_residuals(fits[-1], given, finest, columns, rows, split))

    def joined(pieces: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(pieces))[np.concatenate(parts).argsort()]

    def left(values: np.ndarray) -> np.ndarray:
        return values - joined(fit.basis.fitted(values[rows]) for fit, rows in zip(fits, parts, strict=True))

    def replaced(noise: np.ndarray) -> Pairs:
        u, v = _replaced(pairs.x, x, noise[:, :split], left), _replaced(pairs.y, y, noise[:, split:], left)
        return replace(pairs, x=u, y=v, given=reduced)

    def blurred(rng: np.random.Generator) -> Pairs:
        keys = rng.random(len(pairs))[np.arange(len(pairs)) // stretch]
        return replaced(joined(f.blurred(keys[rows].argsort(stable=True)) for f, rows in zip(fits, parts, strict=True)))

    *arrays, terms = zip(*tested, strict=True)
    found = Residuals._make([*map(joined, arrays), np.sum(terms, 0)])
    is_complete = all(fit.selection.is_complete for fit in fits) and given.lines.shape[1] < len(rows) // 2
    is_complete &= z.is_whole and min(x.numbers.shape[1], y.numbers.shape[1]) <= WIDTH
    space = leading(np.hstack([standardised(ranks(z.numbers)), common_classes(z.codes)]), 2 * FEW)
    predictions = joined(_predictions(fit, columns[rows], pairs, rows) for fit, rows in zip(fits, parts, strict=True))
    reduced, test = _reduced(pairs, z, predictions, found.leverage), conditional_test(found, pairs, space, is_complete)
    return Explained(replaced(joined(fit.noise for fit in fits)), blurred, *test)


def read(*variables: Variable, asked: int) -> list[Side]:
    """As matrices. The variables after the first `asked` are given, and angles are taken relative to one of them."""
    parsed = [numbers_and_codes(variable, np.arange(len(variable))) for variable in variables]
    numbers, ends = np.hstack([block for block, _ in parsed]), np.cumsum([block.shape[1] for block, _ in parsed])
    free = np.flatnonzero(_are_continuous(numbers))
    numbers[:, free] = unwrapped(numbers[:, free], int(np.sum(free < ends[asked - 1])))
    sides = []
    for variable, block, (_, codes) in zip(variables, np.split(numbers, ends[:-1], 1), parsed, strict=True):
        is_whole = isinstance(variable, Table) and not variable.backbone and block.shape[1] >= variable.numeric.shape[1]
        is_narrow = is_whole and block.shape[1] <= WIDTH
        plain = leading(tamed(block), WIDTH if is_narrow else WIDTH // 2)
        columns = standardised(np.hstack([plain, leading(standardised(common_classes(codes)), WIDTH // 2)]))
        sides.append(Side(block, codes, is_whole, columns, np.flatnonzero(_are_continuous(block) & is_narrow)))
    return sides


def _are_continuous(columns: np.ndarray) -> np.ndarray:
    return np.array([np.unique_counts(column).counts.max() < MAX_TIED * len(column) for column in columns.T], bool)


def _regressors(z: Side, pairs: Pairs, rows: np.ndarray, targets: np.ndarray) -> tuple[Regressors, Basis, Basis]:
    """Also the classes to model with, and the finest there are. A number's values serve if no curve does as well."""
    numbers, codes, groups = z.numbers[rows], z.codes[rows], None if pairs.groups is None else pairs.groups[rows]
    labels = [np.zeros(len(rows)), *codes.T, *(column for column in numbers.T if _names_classes(column, groups))]
    bases = [Basis.of(np.unique_inverse(label).inverse_indices) for label in labels]
    sizes, in_time = [basis.classes.max() for basis in bases], pairs.time_gap is not None
    coarse, finest = np.argmax(sizes[: 1 + codes.shape[1]]), np.argmax(sizes)
    others = common_classes(codes[:, np.arange(codes.shape[1]) + 1 != finest])
    lines = standardised(leading(np.hstack([standardised(numbers), others]), len(rows) // 2))
    units = np.arange(len(rows)) // (math.isqrt(len(rows)) if in_time else 1) if groups is None else groups
    given = Regressors(numbers, common_classes(codes), lines, units, in_time)
    if coarse != finest and groups is None:
        terms = select_terms(bases[coarse], given, targets).clear
        smooth, free = (bases[at].extended(lines, terms).residuals(targets).var(0) + TINY**2 for at in (coarse, finest))
        if (len(rows) * np.log(smooth / free) < 2 * (sizes[finest] - sizes[coarse]) + CLEAR).all():
            return given, bases[coarse], bases[finest]
    return given, bases[finest], bases[finest]


def _names_classes(column: np.ndarray, groups: np.ndarray | None) -> bool:
    """With groups, only their own ids do: the values of a subject's age would take the subjects' levels with them."""
    values, codes = np.unique(column, return_inverse=True)
    if groups is None:
        return ROWS_A_TERM * len(values) <= len(column)
    return not (values % 1).any() and len(values) == len(np.unique(groups)) == combined(codes, groups).max() + 1


def _residuals(
    fit: LocationScale, given: Regressors, finest: Basis, columns: np.ndarray, rows: np.ndarray, split: int
) -> Residuals:
    """For the test, where a needless term costs little and a missing one much: on all terms, with no shrinkage."""
    is_continuous, is_x = _are_continuous(columns), np.arange(columns.shape[1]) < split
    has_shape = np.array([len(np.unique(column)) > 2 for column in columns.round(9).T], bool)
    curves = bends(given.numbers, range(1, FEW))[:, : len(rows) // 10]
    terms = np.hstack([given.lines, curves, fit.selection.clear, fit.selection.faint])
    basis = replace(finest, root=fit.basis.root).extended(terms)
    levels = basis.residuals(columns[rows])
    levels[:, levels.std(0) < TINY] = 0
    ranked = ranks(np.where(is_continuous, levels / basis.root / fit.scale, columns[rows]).round(9))
    levels[:, is_continuous] = basis.residuals(tamed(levels[:, is_continuous]) / basis.root)
    shaped = [ranked[:, has_shape & side] for side in (is_x, ~is_x)]
    shapes = [standardised(waves(side, range(2, 2 + max(1, 6 // max(1, side.shape[1]))))) for side in shaped]
    curved = select_terms(finest, given, np.hstack(shapes))
    needed = np.hsplit(fit.selection.needed[:, : len(is_x)], [split]) + np.hsplit(curved.needed, [len(shapes[0].T)])
    of_shapes, counts = finest.extended(terms, curved.clear, curved.faint), [side.any(1).sum() for side in needed]
    x_shapes, y_shapes = map(of_shapes.residuals, shapes)
    return Residuals(levels[:, is_x], levels[:, ~is_x], x_shapes, y_shapes, basis.leverage, np.reshape(counts, (2, 2)))


def _replaced(variable: Variable, side: Side, noise: np.ndarray, left: Callable[[np.ndarray], np.ndarray]) -> Variable:
    """A table with its noise for its continuous columns, and without those that `given` decides."""
    if not (side.is_whole and isinstance(variable, Table)):
        return variable
    residuals = left(standardised(np.hstack([side.numbers, side.codes])))
    residuals[:, side.normalised] = noise[:, side.normalised]
    numbers = np.where(_are_continuous(side.numbers), standardised(residuals[:, : len(side.numbers.T)]), side.numbers)
    return _kept(variable, numbers, residuals.std(0) > TINY)


def _kept(table: Table, numbers: np.ndarray, is_kept: np.ndarray) -> Table:
    """`table` with these `numbers`. The mask is over its numeric columns and then its categorical ones."""
    numeric, categorical = np.split(is_kept, [len(table.numeric_names)])
    return replace(
        table,
        numeric=numbers[:, np.flatnonzero(numeric)],
        numeric_names=tuple(compress(table.numeric_names, numeric)),
        codes=table.codes[:, categorical],
        categorical_names=tuple(compress(table.categorical_names, categorical)),
        categories=tuple(compress(table.categories, categorical)),
        ordered=table.ordered and bool(categorical.all()),
    )


def _predictions(fit: LocationScale, columns: np.ndarray, pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    """Locations and log scales. A group's share of a class would give its rows' labels away, so each is left out."""
    location, classes = fit.location, fit.basis.classes
    if pairs.groups is not None and combined(classes, pairs.groups[rows]).max() == classes.max():
        left_out = columns - (columns - fit.basis.fitted(columns)) / np.maximum(1 - fit.basis.leverage, 0.5)
        is_predicted = location.var(0) > fit.basis.leverage.mean() / 2
        location = np.where(_are_continuous(columns), location, left_out * is_predicted)
    return np.hstack([location, np.log(fit.scale)])


def _reduced(pairs: Pairs, z: Side, predictions: np.ndarray, leverage: np.ndarray) -> Table:
    """z*: `given` less the labels of groups, which no held-out group shares, with the leading `predictions`."""
    assert pairs.given is not None
    given, groups = with_numbers(pairs.given), pairs.groups
    if z.is_whole:
        named = zip(given.numeric_names, z.numbers.T, strict=True)
        numeric = [name != CLOCK and (groups is None or not _names_classes(values, groups)) for name, values in named]
        shared = [groups is None or combined(label, groups).max() > label.max() for label in z.codes.T]
        given = _kept(given, z.numbers, np.array(numeric + shared, bool))
    found = leading(np.pad(predictions, ((0, 0), (0, FEW))), FEW)  # padded, so that few columns are merged too
    found = found[:, found.var(0) > 1 / CLEAR]
    if leverage.max() > 0.5 > leverage.min():  # a row that is alone in its class has no residual on either side
        found = np.hstack([found, leverage])
    names = tuple(f"predicted[{at}]" for at in range(found.shape[1]))
    # Rows with one z must tie exactly: a fit's last digits follow the row's own x and y, and ranking would show them.
    return join(given, Table(found.round(6), names, z.codes[:, :0], (), (), input_names=names))
