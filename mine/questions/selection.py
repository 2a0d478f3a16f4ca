"""Forward selection. Half of the rows pick the columns, and the other half measure what each pick adds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from mine.data.build import build_pairs, check_lengths, group_codes
from mine.data.describe import fingerprint
from mine.data.sample import sample_columns
from mine.data.settings import DataOptions
from mine.data.sources import Inputs
from mine.data.tables import join, with_numbers
from mine.data.variables import Pairs, Table, Variable
from mine.errors import InputError
from mine.io.limits import MIN_ROWS
from mine.questions.plans import Chooser, Plan, Question, columns_if_one_matrix, kept_rows, title

NEAR_COPY = 0.95  # a rank correlation
HANDICAP = 0.02  # nats. A near copy adds no noise to a fit, so it would win wherever no column adds anything


def plan_selection(inputs: Inputs, count: int, options: DataOptions, seed: int) -> Plan:
    inputs = replace(inputs, x=columns_if_one_matrix(inputs.x))
    choosing, measuring = (inputs.take(rows) for rows in _halves(inputs, options, seed))
    columns = {inputs.x.label(name): name for name in inputs.x.names}

    def candidates(picked: list[str]) -> list[Question]:
        taken = [columns[label] for label in picked]
        left = {label: name for label, name in columns.items() if label not in picked}
        return [Question(label, partial(_together, choosing, [*taken, name], options)) for label, name in left.items()]

    def choose(best_of: Chooser) -> list[Question]:
        picked: list[str] = []
        while len(picked) < count and (handicaps := _handicaps(left := candidates(picked))):
            picked.append(best_of([question for question in left if question.name in handicaps], handicaps))
        names = [columns[label] for label in picked]
        return [Question(label, partial(_gain, measuring, names[: at + 1], options)) for at, label in enumerate(picked)]

    first, heading = candidates([]), title("What each pick tells about {y}", inputs, "the picks above it")
    return Plan(first, heading, "picks", choose, lambda: " ".join(fingerprint(pairs) for _, pairs in _usable(first)))


def _halves(inputs: Inputs, options: DataOptions, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups stay whole, and a series is cut in its middle."""
    rows = check_lengths({role: selection.columns() for role, selection in inputs.selections.items()})
    if rows < 2 * MIN_ROWS:
        raise InputError(
            f"Too few rows: there are {rows}, and a selection needs {MIN_ROWS} to pick and as many to measure."
        )
    unit = group_codes(inputs.groups.columns()) if inputs.groups else np.arange(rows)
    if inputs.groups or not options.in_time_order:
        unit = np.random.default_rng(seed).permutation(unit.max() + 1)[unit]
    return np.flatnonzero(2 * unit < unit.max()), np.flatnonzero(2 * unit >= unit.max())


def _with_x(inputs: Inputs, names: list[str]) -> Inputs:
    return replace(inputs, x=replace(inputs.x, names=tuple(names)))


def _together(inputs: Inputs, names: list[str], options: DataOptions) -> Pairs:
    """I(columns, given; y). The candidates of a round share all that would be subtracted from it."""
    pairs = build_pairs(_with_x(inputs, names), options)
    return replace(pairs, x=join(_table(pairs.x), _table(pairs.given)), given=None) if pairs.given else pairs


def _gain(inputs: Inputs, names: list[str], options: DataOptions) -> Pairs:
    """I(the last column; y | the others, given), on the rows that have them all."""
    whole = build_pairs(_with_x(inputs, names), options)
    if len(names) == 1:
        return whole
    complete = inputs.take(kept_rows(inputs, whole))
    last, earlier = (build_pairs(_with_x(complete, part), options).x for part in (names[-1:], names[:-1]))
    return replace(whole, x=last, given=join(_table(earlier), _table(whole.given)) if whole.given else _table(earlier))


def _table(variable: Variable) -> Table:
    if not isinstance(variable, Table):
        raise InputError("Selection joins columns, and cannot join images or sequences. Set data.x_kind=table.")
    return with_numbers(variable)


def _usable(questions: list[Question]) -> Iterator[tuple[str, Pairs]]:
    for question in questions:
        with suppress(InputError):  # such as an empty column, which is never picked
            yield question.name, question.pairs()


def _handicaps(candidates: list[Question]) -> dict[str, float]:
    return {name: HANDICAP * _holds_near_copy(pairs) for name, pairs in _usable(candidates)}


def _holds_near_copy(pairs: Pairs) -> bool:
    ranks = [column.ranks for column in sample_columns(pairs) if column.side == "x"]
    return len(ranks) > 1 and bool(np.abs(np.triu(np.corrcoef(ranks), 1)).max() > NEAR_COPY)
