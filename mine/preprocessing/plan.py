"""Fits each fold's maps on its training rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.data.splits import Fold
from mine.data.variables import Table, Variable, store_of
from mine.preprocessing.canonical import Components
from mine.preprocessing.columns import MAX_INDICATORS, Cells, ColumnMap
from mine.preprocessing.maps import ChannelMap, GuidedMap, Map, RankMap, RawMap
from mine.preprocessing.screening import Evidence, screen
from mine.preprocessing.start import Side, choose_start

MAX_ROWS = 30_000
MAX_VALUES = 2**24
MAX_VALIDATION_ROWS = 2048
JITTER = 3.0  # times √(columns / rows), in standard deviations of a column
MAX_JITTER = 0.7
START_JITTER = 2.5  # times that, in standard deviations of a start coordinate within its class
INPUT_ENERGY = 12.0  # the gates' squares sum to this at most. More would let the network memorise rows sooner


class Guide(NamedTuple):
    """One fold's maps for the residual critic, and the Gaussian critics that were found on the way."""

    x: GuidedMap
    y: GuidedMap
    correlations: Tensor  # (components,) of the start
    ranked: Components
    crowding: float  # columns of x that matter, for each training row

    def jitter(self) -> Tensor:
        """(features of x,): noise for training against a label. It fades as rows come to outnumber columns."""
        size = min(MAX_JITTER, JITTER * math.sqrt(self.crowding))
        spread = torch.zeros(self.x.width)
        spread[: len(self.correlations)] = START_JITTER * (1 - self.correlations**2).sqrt()
        indicators = torch.zeros(sum(min(count, MAX_INDICATORS) for count in self.x.columns.classes))
        return size * torch.cat([spread, self.x.gates, indicators])


def sample(variable: Variable, rows: np.ndarray) -> np.ndarray:
    """As many of these shuffled rows as a closed-form fit needs, so that its time and memory are bounded."""
    return rows[: min(MAX_ROWS, max(256, MAX_VALUES // max(1, math.prod(store_of(variable).shape[1:]))))]


def plain_maps(variable: Variable, folds: Sequence[Fold], enabled: bool) -> list[Map]:
    """A map for each fold that looks at this variable alone."""
    if not isinstance(variable, Table):
        # One map serves all folds, so the images are held once. It is two numbers a channel, and sees no pairs.
        rows = sample(variable, folds[0].train)[:1024]
        return [ChannelMap.fit(np.asarray(store_of(variable)[rows]))] * len(folds)
    if not enabled:
        return [RawMap(_classes(variable))] * len(folds)
    cells = (Cells.of(variable, sample(variable, fold.train)) for fold in folds)
    return [RankMap(ColumnMap.fit(own, _classes(variable))[0]) for own in cells]


def guides(x: Table, y: Table, folds: Sequence[Fold], unmix: bool, check_stop: Callable[[], None]) -> list[Guide]:
    found = []
    for fold in folds:
        check_stop()
        found.append(_guide(x, y, sample(y, sample(x, fold.train)), fold.validation[:MAX_VALIDATION_ROWS], unmix))
    width = max(guide.x.width for guide in found)
    return [guide._replace(x=replace(guide.x, width=width), y=replace(guide.y, width=width)) for guide in found]


def _guide(x: Table, y: Table, train: np.ndarray, validation: np.ndarray, unmix: bool) -> Guide:
    x_map, x_train = ColumnMap.fit(Cells.of(x, train), _classes(x))
    y_map, y_train = ColumnMap.fit(Cells.of(y, train), _classes(y))
    x_evidence, y_evidence = screen(x_train, y_train)
    chosen, ranked = choose_start(
        Side(x_train, x_map(Cells.of(x, validation)), x_evidence),
        Side(y_train, y_map(Cells.of(y, validation)), y_evidence),
        unmix,
    )
    width = len(chosen.correlations)
    return Guide(
        GuidedMap(x_map, chosen.x, _gates(x_evidence, x_train.radius.shape[1]), width),
        GuidedMap(y_map, chosen.y, _gates(y_evidence, y_train.radius.shape[1]), width),
        chosen.correlations,
        ranked,
        float(x_evidence.relevance.sum()) / len(train),
    )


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
