"""The questions that a batch consists of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mine.config.questions import Lags, Screen
from mine.data.build import build_pairs, check_lengths, group_codes, sorted_by_time
from mine.data.objects import array_source
from mine.data.settings import DataOptions
from mine.data.shapes import unpack
from mine.data.sources import Inputs, Selection, find
from mine.data.variables import Pairs
from mine.errors import InputError


@dataclass(frozen=True)
class Question:
    name: str
    pairs: Callable[[], Pairs]  # reads the rows when their turn comes, so that a failure is this question's alone
    lag: int | None = None


def plan(inputs: Inputs, question: Screen | Lags, options: DataOptions) -> list[Question]:
    inputs = replace(sorted_by_time(inputs, options), true_mi=None)
    return _screen(inputs, question, options) if isinstance(question, Screen) else _lags(inputs, question, options)


def _screen(inputs: Inputs, question: Screen, options: DataOptions) -> list[Question]:
    x = inputs.x if question.sets else _columns_if_one_matrix(inputs.x)
    labels = {x.label(name): name for name in x.names}
    sets: dict[str, tuple[str, ...]] = {label: (label,) for label in labels}
    if question.sets:
        sets = {
            name: find(wanted, list(labels), f"question.sets.{name}", "x") for name, wanted in question.sets.items()
        }
    selections = {name: replace(x, names=tuple(labels[label] for label in members)) for name, members in sets.items()}
    if not selections:
        raise InputError("x has no columns. Give it at least one.")
    return [Question(name, partial(build_pairs, replace(inputs, x=part), options)) for name, part in selections.items()]


def _columns_if_one_matrix(x: Selection) -> Selection:
    """To screen a single array (N, D) is to screen its columns."""
    if len(x.names) != 1 or not x.source.named:
        return x
    column, ragged = unpack(replace(x, rows=None).columns()[0])
    if len(column.shape) != 2 or ragged:
        return x
    source = array_source(column.values, x.source.title)
    return replace(x, source=source, names=source.names)


def _lags(inputs: Inputs, question: Lags, options: DataOptions) -> list[Question]:
    columns = {role: selection.columns() for role, selection in inputs.selections.items()}
    rows = check_lengths(columns)
    if max(-question.first, question.last) >= rows:
        raise InputError(f"The lags {question.first} to {question.last} reach beyond the {rows:,} rows. Narrow them.")
    series = group_codes(columns["groups"]) if inputs.groups else np.zeros(rows, np.int64)
    options = options.model_copy(update={"time": True})  # series are split by time, or else by their groups
    lags = range(question.first, question.last + 1, question.step)
    return [Question(f"lag {lag}", partial(_lagged, inputs, series, lag, options), lag) for lag in lags]


def _lagged(inputs: Inputs, series: np.ndarray, lag: int, options: DataOptions) -> Pairs:
    """x and `given` at each row, with y from `lag` rows later in the same series."""
    order = np.argsort(series, kind="stable")
    now = np.arange(max(0, -lag), len(order) - max(0, lag))
    now = now[series[order[now]] == series[order[now + lag]]]
    return build_pairs(replace(inputs.take(order[now]), y=inputs.y.take(order[now + lag])), options)
