"""Questions over lags: I(x[t]; y[t + lag]), and transfer entropy, I(x[t - lag]; y[t] | y[t - 1], y[t - 2]...)."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from mine.config.durations import common_unit, spell_duration
from mine.config.questions import LagRange, Lags, Transfer
from mine.data.build import build_pairs, check_lengths, group_codes, sorted_by_time, with_time_gap
from mine.data.clean import clean_variable
from mine.data.gaps import pairs_at, take_rows
from mine.data.settings import DataOptions
from mine.data.sources import Inputs, Selection
from mine.data.tables import join, with_numbers
from mine.data.timeline import Timeline, check_distinct, holds_dates, read_times
from mine.data.variables import Pairs, Table, Variable
from mine.errors import InputError, Notice
from mine.estimators.conditional.explain import ROWS_AT_ONCE
from mine.estimators.conditional.history import needed_history
from mine.estimators.conditional.regression import WIDTH
from mine.io.limits import MIN_ROWS
from mine.questions.plans import Plan, Question, kept_rows, title

UNEVEN = 0.01  # the share of steps that may be off the usual one by half or more
Later = Callable[[float], np.ndarray]  # a lag -> each row's partner, or -1
Moments = tuple[Pairs, np.ndarray, np.ndarray]


class LaggedRows(NamedTuple):
    inputs: Inputs  # in time order
    options: DataOptions
    timeline: Timeline
    later: Later
    names: list[str]  # of the lags
    amounts: list[float]  # likewise, in rows or seconds
    clock: np.ndarray  # (N, 1): each row's time, or else its place in its series

    def steps_back(self, count: int) -> np.ndarray:
        step = self.timeline.usual_step
        return self.timeline.later(-count * step, step / 2)


def plan_lags(inputs: Inputs, question: Lags | Transfer, options: DataOptions, index: Selection | None) -> Plan:
    inputs, options, timeline, later, names, amounts, clock = rows = lagged_rows(inputs, question, options, index)
    if isinstance(question, Transfer):
        past = list(map(rows.steps_back, range(1, (question.history or WIDTH - 1) + 1)))
        at = partial(with_past, inputs, options, clock)
        past = past[: question.history or _chosen_history(at, past)]
        make = partial(_transferred, at, options, later, past)
        last = "last value" if len(past) == 1 else f"last {len(past)} values"
        heading = title("Transfer entropy from {x} to {y}", inputs, f"its {last}")
    else:
        make = partial(_lagged, inputs, options, later, timeline.order)
        heading = title("Mutual information of {x} with {y}", inputs)
    spelt = zip(names, amounts, question.values(), strict=True)
    questions = [Question(f"lag {name}", partial(make, amount), {"lag": lag}) for name, amount, lag in spelt]
    return Plan(questions, heading, is_ranked=False)


def lagged_rows(inputs: Inputs, question: LagRange, options: DataOptions, index: Selection | None) -> LaggedRows:
    """`index` has the dates of a pandas index. They sort the rows only for lags with a unit."""
    lags = question.values()
    has_unit = isinstance(lags[0], timedelta)
    time = inputs.time or index
    inputs = sorted_by_time(replace(inputs, time=time) if has_unit else inputs, options)
    times, are_dates = None, time is not None and holds_dates(time)
    if time:
        times = read_times(time, options.missing_values)
        times = times if time is index and not has_unit else np.sort(times)
    rows = check_lengths({role: selection.columns() for role, selection in inputs.selections.items()})
    series = group_codes(inputs.groups.columns()) if inputs.groups else np.zeros(rows, np.int64)
    if has_unit:
        if times is None or not are_dates:
            raise InputError(
                "Lags with a unit need dates or times. Name their column with data.time; in Python, pass time=, or "
                "pandas objects with a DatetimeIndex. Bare numbers count rows."
            )
        timeline, amounts = Timeline(series, times), [lag.total_seconds() for lag in lags]
        check_distinct(timeline)
        names = [spell_duration(lag, common_unit(lags)) for lag in lags]
    else:
        timeline, amounts, names = Timeline.of_rows(series), lags, list(map(str, lags))
        if times is not None:
            inputs = replace(inputs, notices=(*inputs.notices, *_unevenness(Timeline(series, times), are_dates)))
    if max(map(abs, amounts)) > np.ptp(timeline.times):
        raise InputError(f"The lags {names[0]} to {names[-1]} reach beyond the {rows:,} rows. Narrow them.")

    # Half a step, or half the way to the next lag, so that no pair of rows counts for two lags.
    later = partial(timeline.later, tolerance=np.diff(np.union1d(amounts, [0])).min(initial=timeline.usual_step) / 2)
    options = options.model_copy(update={"time": True})  # series are split by time, or else by their groups
    clock = pd.Series(series).groupby(series).cumcount() if times is None else times
    return LaggedRows(inputs, options, timeline, later, names, amounts, np.asarray(clock, np.float64)[:, None])


def _unevenness(timeline: Timeline, are_dates: bool) -> list[Notice]:
    uneven = np.abs(timeline.steps / timeline.usual_step - 1) >= 0.5
    if uneven.sum() <= UNEVEN * len(uneven):
        return []
    finding = (
        f"{uneven.mean():.0%} of the steps between rows differ from the usual one, so a lag in rows is no fixed time."
    )
    advice = "Add an empty row for each time that is absent."
    if are_dates:
        step = spell_duration(timedelta(seconds=float(f"{timeline.usual_step:.6g}")))
        advice = (
            f"Give the lags a unit, as in question.lags=[{step}] or question.step={step}, or lags=['{step}'] in Python."
        )
    return [Notice("uneven_steps", f"{finding} That blurs a peak, and can make a false one. {advice}")]


def _lagged(inputs: Inputs, options: DataOptions, later: Later, order: np.ndarray, lag: float) -> Pairs:
    """x and `given` at each row, with y from `lag` later in the same series."""
    partners = later(lag)
    now = order[partners[order] >= 0]
    _check_count(now)
    return build_pairs(replace(inputs.take(now), y=inputs.y.take(partners[now])), options)


def with_past(inputs: Inputs, options: DataOptions, clock: np.ndarray, partners: list[np.ndarray]) -> Moments:
    """All complete rows; each one's time; and (1 + partners, rows): its place among them and its partners', or -1."""
    whole = build_pairs(inputs, options)
    if not isinstance(whole.y, Table):
        raise InputError("Transfer entropy conditions on y's past, so y must be columns. Set data.y_kind=table.")
    kept = kept_rows(inputs, whole)
    places = np.full(len(clock) + 1, -1)  # the last entry answers for -1
    places[kept] = np.arange(len(kept))
    return whole, clock[kept], np.stack([places[rows[kept]] for rows in (np.arange(len(clock)), *partners)])


def _chosen_history(at: Callable[[list[np.ndarray]], Moments], past: list[np.ndarray]) -> int:
    """Of the histories that half of the rows have in full."""
    whole, clock, moments = at(past)
    counts = np.logical_and.accumulate(moments >= 0)[1:].sum(1)
    longest = np.count_nonzero((2 * counts > counts[0]) & (counts > MIN_ROWS * np.arange(1, len(counts) + 1) / 2))
    if longest < 2 or not isinstance(whole.y, Table) or whole.y.is_constant:
        return 1
    moments = moments[: 1 + longest]
    now, *before = moments[:, (moments >= 0).all(0)][:, :ROWS_AT_ONCE]
    return needed_history(table_at(whole.y, now), [table_at(whole.y, rows) for rows in before], clock[now])


def _transferred(
    at: Callable[[list[np.ndarray]], Moments], options: DataOptions, later: Later, past: list[np.ndarray], lag: float
) -> Pairs:
    """y at each row, with x from `lag` earlier. Given are y's `past`, `given` at all of these times, and the time."""
    whole, clock, moments = at([later(-lag), *past])
    now, then, *before = moments[:, (moments >= 0).all(0)]
    _check_count(now)

    assert isinstance(whole.y, Table)
    parts = [table_at(whole.y, rows) for rows in before]
    if whole.given:
        distinct = {rows.tobytes(): rows for rows in (now, then, *before)}.values()
        is_fixed = not whole.given.numeric_names and (whole.given.codes[now] == whole.given.codes[before[0]]).all()
        parts += [table_at(whole.given, rows) for rows in ([now] if is_fixed else distinct)]
    x, y = _cleaned(take_rows(whole.x, then), "x"), _cleaned(take_rows(whole.y, now), "y")
    return with_time_gap(replace(pairs_at(whole, now), x=x, y=y, given=reduce(join, parts), clock=clock[now]), options)


def table_at(table: Table, rows: np.ndarray) -> Table:
    taken = _cleaned(take_rows(table, rows), "given")
    assert isinstance(taken, Table)
    return with_numbers(taken)


def _cleaned(variable: Variable, side: str) -> Variable:
    """Without the classes that these rows lack."""
    return clean_variable(variable, side, variable.numeric_names if isinstance(variable, Table) else ())[0]


def _check_count(rows: np.ndarray) -> None:
    if len(rows) < MIN_ROWS:
        raise InputError(
            f"Too few rows: {len(rows)} have a partner at this lag, and an estimate needs at least {MIN_ROWS}. Use "
            "lags that are multiples of the step between rows and, for transfer entropy, a shorter history."
        )
