"""Fits each fold's maps on its training rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mine.config.settings import PreprocessingSettings
from mine.data.splits import Fold
from mine.data.variables import Table, Variable, store_of
from mine.estimators.critic.encoders import EncodedVariable
from mine.estimators.critic.preprocessing.canonical import Components, gaussian_terms
from mine.estimators.critic.preprocessing.columns import MAX_INDICATORS, Cells, ColumnMap, Columns
from mine.estimators.critic.preprocessing.design_effect import design_effect
from mine.estimators.critic.preprocessing.maps import ChannelMap, CodeMap, Map, Preprocessing, RankMap, RawMap, StartMap
from mine.estimators.critic.preprocessing.screening import Evidence, screen
from mine.estimators.critic.preprocessing.start import ScreenedColumns, Start, choose_start, contrast
from mine.estimators.critic.preprocessing.whole_numbers import values_of, whole_columns

MAX_ROWS, MAX_VALUES = 30_000, 2**24  # of a closed-form fit, so that its time and memory are bounded
MAX_VALIDATION_ROWS, MAX_TEST_ROWS = 2048, 4096  # likewise
NOISE = 3.0  # times √(columns / rows), in standard deviations of a column
MAX_NOISE = 0.7
START_NOISE = 2.5  # times that, in standard deviations of a start coordinate within its class
INPUT_ENERGY = 12.0  # the gates' squares sum to this at most. More would let the network memorise rows sooner


class _Reading(NamedTuple):
    """One way to read the two sides' whole numbers, and what comes of it."""

    x_map: ColumnMap
    y_map: ColumnMap
    x_evidence: Evidence
    y_evidence: Evidence
    start: Start


class _GaussianStart(NamedTuple):
    """One fold's."""

    x: StartMap
    y: StartMap
    correlations: Tensor  # (components,)
    columns_per_row: float  # of x, that matter
    gaussian_mi: float
    design_effect: float


def fit_preprocessing(
    x: EncodedVariable,
    y: EncodedVariable,
    folds: Sequence[Fold],
    units: np.ndarray | None,
    settings: PreprocessingSettings,
    has_start: bool,
) -> Preprocessing:
    """Two tables get the linear-Gaussian estimate, also for a critic that has no use for a start."""
    starts = []
    # A start would show the critic the columns behind the back of a user's own encoder.
    may_look = settings.enabled and not (x.choice.target or y.choice.target)
    if may_look and isinstance(x.variable, Table) and isinstance(y.variable, Table):
        starts = [_fit_start(x.variable, y.variable, fold, units, settings) for fold in folds]
    gaussian_mi = [start.gaussian_mi for start in starts]
    effects = [start.design_effect for start in starts] or [1.0] * len(folds)
    if not (starts and has_start):
        nothing = torch.empty(len(folds), 0)
        x_maps, y_maps = (_plain_maps(side, folds, settings.enabled) for side in (x, y))
        return Preprocessing(x_maps, y_maps, nothing, nothing, gaussian_mi, effects)
    correlations = pad_sequence([start.correlations for start in starts], batch_first=True)
    width = correlations.shape[1]
    return Preprocessing(
        [replace(start.x, width=width) for start in starts],
        [replace(start.y, width=width) for start in starts],
        correlations,
        torch.stack([_input_noise(start, width) for start in starts]),
        gaussian_mi,
        effects,
    )


def sample(variable: Variable, rows: np.ndarray) -> np.ndarray:
    """As many of these shuffled rows as a closed-form fit needs."""
    return rows[: min(MAX_ROWS, max(256, MAX_VALUES // max(1, math.prod(store_of(variable).shape[1:]))))]


def _plain_maps(side: EncodedVariable, folds: Sequence[Fold], enabled: bool) -> list[Map]:
    """A map for each fold that looks at this variable alone."""
    variable = side.variable
    if not isinstance(variable, Table):
        # One map serves all folds, so the images are held once. It is two numbers a channel, and sees no pairs.
        rows = sample(variable, folds[0].train)[:1024]
        return [ChannelMap.fit(np.asarray(store_of(variable)[rows]))] * len(folds)
    if side.kind == "label" or not enabled:
        return [CodeMap() if side.kind == "label" else RawMap(_classes(variable))] * len(folds)
    cells = (Cells.of(variable, sample(variable, fold.train)) for fold in folds)
    return [RankMap(ColumnMap.fit(own, _classes(variable))[0]) for own in cells]


def _fit_start(
    x: Table, y: Table, fold: Fold, units: np.ndarray | None, settings: PreprocessingSettings
) -> _GaussianStart:
    train, validation = sample(y, sample(x, fold.train)), fold.validation[:MAX_VALIDATION_ROWS]
    (x_map, x_train), (y_map, y_train) = (_fit_columns(side, train, settings.order) for side in (x, y))
    if units is not None and settings.effective_rows:
        effect = design_effect(x_train, y_train, units[train])
        x_train, y_train = x_train._replace(design_effect=effect), y_train._replace(design_effect=effect)
    x_held, y_held = x_map(Cells.of(x, validation)), y_map(Cells.of(y, validation))

    def read_as(x_map: ColumnMap, y_map: ColumnMap) -> _Reading:
        a, b = x_map.without_unused(x_train), y_map.without_unused(y_train)
        x_evidence, y_evidence = screen(a, b) if settings.screen else map(Evidence.for_all, (a, b))
        start = choose_start(
            ScreenedColumns(a, x_map.without_unused(x_held), x_evidence, _is_spanned(x, x_map)),
            ScreenedColumns(b, y_map.without_unused(y_held), y_evidence, _is_spanned(y, y_map)),
            standardise=settings.standardise,
            unmix=settings.unmix,
            harmonics=settings.harmonics,
        )
        return _Reading(x_map, y_map, x_evidence, y_evidence, start)

    # Whole numbers are read as classes, and as numbers. In a tie the classes win, since they hide nothing.
    readings = list(starmap(read_as, product(_readings(x_map), _readings(y_map))))
    best = max(readings, key=lambda reading: contrast(reading.start.chosen)) if readings[1:] else readings[0]
    x_map, y_map, x_evidence, y_evidence, (chosen, ranked) = best
    chosen = chosen if settings.start else chosen.select(slice(0))
    test = fold.test[:: -(-len(fold.test) // MAX_TEST_ROWS)]
    tested = ranked._replace(u=ranked.x(x_map(Cells.of(x, test))), v=ranked.y(y_map(Cells.of(y, test))))
    width = len(chosen.correlations)
    return _GaussianStart(
        StartMap(x_map, chosen.x, _gates(x_evidence, x_train.radius.shape[1]), width),
        StartMap(y_map, chosen.y, _gates(y_evidence, y_train.radius.shape[1]), width),
        chosen.correlations,
        float(x_evidence.relevance.sum()) / len(train),
        _gaussian_mi(tested, x_map.is_discrete or y_map.is_discrete),
        x_train.design_effect,
    )


def _fit_columns(table: Table, rows: np.ndarray, may_order: bool) -> tuple[ColumnMap, Columns]:
    whole = whole_columns(table) if may_order else ()
    return ColumnMap.fit(Cells.of(table, rows), _classes(table), whole, values_of(table, whole))


def _readings(fitted: ColumnMap) -> list[ColumnMap]:
    return [fitted, replace(fitted, as_numbers=fitted.whole)] if fitted.whole else [fitted]


def _is_spanned(table: Table, reading: ColumnMap) -> bool:
    """Whether it is a label, read as classes, whose order another reading tries."""
    return table.is_label and bool(reading.whole) and not reading.as_numbers


def _gaussian_mi(tested: Components, is_discrete: bool) -> float:
    """It is only reported. On discrete columns the formula, which is made for normals, would overshoot."""
    if is_discrete:
        return contrast(tested)
    return float(gaussian_terms(tested.u, tested.v, tested.correlations).sum(1).mean())


def _input_noise(start: _GaussianStart, width: int) -> Tensor:
    """(features of x,). It fades as rows come to outnumber columns."""
    size = min(MAX_NOISE, NOISE * math.sqrt(start.columns_per_row))
    spread = torch.zeros(width)
    spread[: len(start.correlations)] = START_NOISE * (1 - start.correlations**2).sqrt()
    indicators = torch.zeros(sum(min(count, MAX_INDICATORS) for count in start.x.columns.classes))
    return size * torch.cat([spread, start.x.gates, indicators])


def _gates(evidence: Evidence, radii: int) -> Tensor:
    """No gate is shut, since screening misses some kinds of dependence."""
    relevance = evidence.relevance
    if not len(relevance):
        return relevance
    ajar = min(1.0, math.sqrt(4 / len(relevance))) * (0.3 if relevance.max() == 1 and len(relevance) > 4 else 1.0)
    gates = relevance.clamp(min=ajar)
    gates = gates * min(1.0, math.sqrt(INPUT_ENERGY) / float(gates.norm()))
    return torch.cat([gates[: len(gates) - radii], torch.ones(radii)])


def _classes(table: Table) -> tuple[int, ...]:
    return tuple(len(categories) for categories in table.categories)
