"""Many questions of one column against one, with no network: test them together, and measure those that pass."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch

from mine.cluster.devices import describe_device, local_device, world_size
from mine.config.compose import compose
from mine.config.settings import Settings
from mine.data.arrange import arranged
from mine.data.clusters import suspected_groups
from mine.data.copies import MIN_COPIED, OVER_CHANCE, originals
from mine.data.splits import make_folds
from mine.data.variables import Pairs, Table
from mine.errors import InputError, Notice
from mine.estimators.base import Estimator
from mine.estimators.chosen import estimators_of
from mine.estimators.limits import CHUNK_VALUES
from mine.estimators.pairwise.independence import ORDERS, Ranks, independence_tests
from mine.estimators.pairwise.information import MUTUAL, Found, closed_form, is_counted, with_neighbours
from mine.estimators.pairwise.ranked import Ranked, Ranker
from mine.reporting.names import side_names
from mine.reporting.summary import SIGNIFICANCE
from mine.result import Result
from mine.statistics.best import UNDRAWN, Bracket
from mine.statistics.entropy import capped, entropy_ceiling, normalized, true_entropy
from mine.statistics.inference import StandardError, units
from mine.statistics.verdict import agreed, best_range, hidden
from mine.statistics.warnings import possible_subjects, scarcity
from mine.training.isolation import plain_torch
from mine.training.runtime import math_mode

FOLDS = 5  # of rows that depend on each other
MAX_ROWS = 200_000  # beyond which a network is as quick, and its memory does not grow
_UNRESOLVED = Notice(
    "saturated",
    "The dependence is sharper than neighbouring rows can show, so read the estimate as 'at least'. To see further, "
    "ask this question alone, or use more rows.",
)


def is_wanted(settings: Settings) -> bool:
    """Whoever names an estimator, another preset or any option of a network, gets that network."""
    return not settings.data.backbone_sides and estimators_of(settings) == _usual_estimators()


@cache
def _usual_estimators() -> list[Estimator]:
    return estimators_of(compose(["question=screen"]))


def can_answer(pairs: Pairs) -> bool:
    """A date is read as several cycles, so it is no single column."""
    return (
        pairs.given is None
        and pairs.source_weights is None
        and len(pairs) <= MAX_ROWS
        and all(
            isinstance(side, Table) and len(side.numeric_names + side.categorical_names) <= 1 and not side.date_names
            for side in (pairs.x, pairs.y)
        )
    )


def answer(questions: Iterable[tuple[str, Pairs]], settings: Settings) -> dict[str, Result]:
    """By their names. One whose groups or stretches of time are too few is left out, for the pipeline to explain."""
    device, searched = local_device(settings), 0.0
    results: dict[str, Result] = {}
    run: dict[str, Any] = {"world_size": world_size(settings), "device": describe_device(device)}
    with plain_torch(device), math_mode(device, tf32=False):
        for batch in _batches(questions, 4 * CHUNK_VALUES[device.type] // ORDERS):
            started, ranker = time.perf_counter(), Ranker(settings.seed)
            ranked = {name: _ranked(pairs, ranker) for name, pairs in batch.items()}
            found = _answer(ranked, settings, device)
            # The search for subjects is slow, and they would show most in the strongest answers. So once one has
            # none, the weaker ones are spared.
            for name, result in sorted(found.items(), key=lambda item: -item[1].mi):
                if result.p_value < SIGNIFICANCE and result.mi > searched:
                    result.warnings.extend(notices := _subjects(ranked[name], result, settings, device))
                    searched = searched if notices else result.mi
            run["seconds"] = (time.perf_counter() - started) / len(batch)
            results |= {name: replace(result, **run) for name, result in found.items()}
    return results


def _batches(questions: Iterable[tuple[str, Pairs]], most_rows: int) -> Iterator[dict[str, Pairs]]:
    batch: dict[str, Pairs] = {}
    for name, pairs in questions:
        if batch and (len(batch) + 1) * max(map(len, (pairs, *batch.values()))) > most_rows:
            yield batch
            batch = {}
        batch[name] = pairs
    yield from [batch] if batch else []


def _ranked(pairs: Pairs, rank: Ranker) -> Ranks:
    """`arranged` costs more than all the rest, so it runs only where it could find something."""
    x, y = rank(pairs.x, 0), rank(pairs.y, 1)
    has_copies = _may_have_copies(x, y) and (originals(pairs) != np.arange(len(pairs))).any()
    may_count_rows = any(not side.repeats and abs(side.order[0] - side.order[-1]) == len(pairs) - 1 for side in (x, y))
    if has_copies or may_count_rows or (pairs.are_independent and y.has_memory and x.has_memory):
        pairs = arranged(pairs)
        x, y = rank(pairs.x, 0), rank(pairs.y, 1)
    return Ranks(x, y, pairs)


def _may_have_copies(x: Ranked, y: Ranked) -> bool:
    """Rows that repeat whole must far outnumber those that agree in the finer column alone."""
    fine, coarse = sorted((x, y), key=lambda side: side.repeats)
    if fine.repeats < MIN_COPIED:
        return False
    cells, counts = np.unique(fine.codes * len(coarse.counts) + coarse.codes, return_counts=True)
    sharing = np.bincount(cells // len(coarse.counts))
    return bool((counts > 1).sum() >= max(MIN_COPIED, OVER_CHANCE * sharing[sharing > 1].sum()))


def _answer(questions: dict[str, Ranks], settings: Settings, device: torch.device) -> dict[str, Result]:
    by_kind, results = defaultdict[tuple[bool, bool], dict[str, Ranks]](dict), {}
    for name, question in questions.items():
        by_kind[question.pairs.groups is None, question.pairs.are_independent][name] = question
    for alike in by_kind.values():
        for (name, question), p_value in zip(alike.items(), independence_tests([*alike.values()], device), strict=True):
            with suppress(InputError):
                results[name] = _conclude(question, p_value, settings)
    return results


def _conclude(question: Ranks, p_value: float, settings: Settings) -> Result:
    x, y, pairs = question
    rows, unit = len(pairs), units(pairs)
    folds = None if pairs.are_independent else make_folds(pairs, FOLDS, 0, settings.seed)
    is_found = p_value < SIGNIFICANCE
    found = closed = closed_form(x, y, folds if is_found else None)
    if is_found and not is_counted(x, y):
        found = with_neighbours(closed, x, y, folds)
    elif folds and not is_found:  # two random walks fit each other well, so the fit only says how much may be there
        most = max(0.0, float(closed.pointwise.mean())) + StandardError(closed.pointwise, unit).reach
        found = closed = Found("constant", np.zeros(rows), most)
    influence = closed.pointwise + MUTUAL**0.5 * (found.pointwise - closed.pointwise)
    value, error = float(found.pointwise.mean()), StandardError(influence, unit)
    ceiling = entropy_ceiling(pairs.x, pairs.y)
    interval = agreed(value, error.reach, p_value, rows)
    mi, low, high = capped(ceiling, value, *interval)
    top = value + found.slack + UNDRAWN * max(value, 0.0)
    truth = Bracket(value - found.slack / 2, value, top, influence, _UNRESOLVED.message * found.is_sharp)
    unseen, ceilings = hidden(2, rows, error.effective_units), true_entropy(pairs.x, pairs.y, unit)
    best, best_interval = best_range(truth, error.reach, p_value, rows, unseen, ceilings)
    pointwise = None
    if settings.evaluation.pointwise:
        index = pd.Index(pairs.source_rows, name="row")
        pointwise = pd.Series(found.pointwise, index, name="pointwise_mi").sort_index()
    return Result.without_training(
        mi=mi,
        interval=(low, high),
        p_value=p_value,
        best_estimate=best,
        best_interval=best_interval,
        warnings=[*pairs.notices, *[_UNRESOLVED] * found.is_sharp, *scarcity(error.effective_units, rows)],
        rows=rows,
        conditional=False,
        is_bound=False,
        gaussian_mi=float(closed.pointwise.mean()) if closed.model == "Gaussian" else None,
        label_entropy=ceiling,
        normalized=normalized(mi, pairs.y),
        names=side_names(pairs),
        pointwise=pointwise,
        estimator="auto",
        winners=[found.model],
    )


def _subjects(question: Ranks, result: Result, settings: Settings, device: torch.device) -> list[Notice]:
    if (clusters := suspected_groups(question.pairs)) is None:
        return []
    grouped = _answer({"": question._replace(pairs=replace(question.pairs, groups=clusters))}, settings, device)
    return [possible_subjects(int(clusters.max()) + 1, result.mi, one.mi, one.p_value) for one in grouped.values()]
