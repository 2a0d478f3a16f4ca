"""From the user's columns to clean Pairs. Files and Python objects both come this way."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mine.data.clean import clean_variable
from mine.data.columns import ColumnOptions, to_variable
from mine.data.dependence import measure_gap
from mine.data.gaps import find_gaps, take_rows
from mine.data.sample import combined
from mine.data.settings import DataOptions, FileData
from mine.data.sources import Inputs
from mine.data.tables import scalar_names, to_table
from mine.data.timeline import read_times
from mine.data.variables import Pairs, Table, Variable
from mine.data.weights import read_weights, with_weights
from mine.errors import InputError, Notice
from mine.io.frames import Column
from mine.io.limits import MIN_ROWS
from mine.io.names import find, is_pattern, matches

SIDES = ("x", "y", "given")
Reader = Callable[[Sequence[Column], ColumnOptions], Variable]


def build_pairs(inputs: Inputs, options: DataOptions, progress: bool = False, read: Reader = to_variable) -> Pairs:
    inputs = sorted_by_time(inputs, options)
    columns = {role: selection.columns() for role, selection in inputs.selections.items()}
    check_lengths(columns)
    weights = read_weights(inputs.weights, options.missing_values) if inputs.weights else None
    if weights is not None and not weights.all():
        return build_pairs(inputs.take(np.flatnonzero(weights)), options, progress, read)
    by_side = {side: _column_options(inputs, side, options, progress) for side in SIDES if side in columns}
    variables = {side: read(columns[side], reading) for side, reading in by_side.items()}
    if inputs.groups:
        variables["groups"] = _group_table(columns["groups"])

    kept, notices = _complete_rows(variables, columns, options)
    if len(kept) < len(variables["x"]):
        variables = {role: take_rows(variable, kept) for role, variable in variables.items()}
    for side, reading in by_side.items():
        variables[side], found = clean_variable(variables[side], side, reading.numeric)
        notices += found

    given, groups = variables.get("given"), variables.get("groups")
    sources = [selection.source for selection in inputs.selections.values()]
    pairs = Pairs(
        x=variables["x"],
        y=variables["y"],
        source_rows=kept if inputs.x.rows is None else inputs.x.rows[kept],
        given=given if isinstance(given, Table) else None,
        groups=_codes(groups) if isinstance(groups, Table) else None,
        notices=(*inputs.notices, *notices),
        true_mi=inputs.true_mi,
        encodings=tuple({source.title: source.encoding for source in sources if source.encoding}.items()),
        named=(*_named(inputs, options), *by_side["x"].numeric, *by_side["y"].numeric),
        declared_independent=options.independent,
    )
    return with_time_gap(pairs if weights is None else with_weights(pairs, weights[kept]), options)


def with_time_gap(pairs: Pairs, options: DataOptions) -> Pairs:
    if pairs.groups is None and options.in_time_order:
        return replace(pairs, time_gap=measure_gap(pairs) if options.time_gap is None else options.time_gap)
    return pairs


def check_inputs(inputs: Inputs, options: DataOptions) -> None:
    """Refuses bad weights, and a misspelt name in data.categorical or data.numeric, before any question is asked."""
    if inputs.weights:
        read_weights(inputs.weights, options.missing_values)
    sides = [selection for role, selection in inputs.selections.items() if role in SIDES]
    names = [label for side in sides for name in side.source.names for label in (name, side.label(name))]
    names = list(dict.fromkeys(names))
    categorical = find(options.categorical, names, "data.categorical", "the data")
    if both := set(categorical) & set(find(options.numeric, names, "data.numeric", "the data")):
        raise InputError(f"{min(both)!r} is in both data.categorical and data.numeric. Take it out of one.")


def check_lengths(columns: dict[str, list[Column]]) -> int:
    """The number of rows, which all columns must share."""
    for role, group in columns.items():
        if not group or 0 in group[0].shape[1:]:
            raise InputError(f"{role} has no columns. Give it at least one.")
    first = columns["x"][0]
    rows = first.shape[0]
    for role, column in ((role, column) for role, group in columns.items() for column in group):
        if column.shape[0] != rows:
            raise InputError(
                f"x has {rows:,} rows ({first}, shape {first.shape}) but {role} has {column.shape[0]:,} ({column}, "
                f"shape {column.shape}). Their lengths must be equal, with rows along the first axis; "
                "files can also be joined with data.id. If they differ by one, check data.header."
            )
    if rows < MIN_ROWS:
        raise InputError(f"Too few rows: there are {rows}, and an estimate needs at least {MIN_ROWS}. Use more data.")
    return rows


def sorted_by_time(inputs: Inputs, options: DataOptions) -> Inputs:
    if inputs.time is None:
        return inputs
    # One column of each is enough to check the lengths, which must agree before rows are picked.
    check_lengths({role: replace(one, names=one.names[:1]).columns() for role, one in inputs.selections.items()})
    times = read_times(inputs.time, options.missing_values)
    return replace(inputs, time=None).take(np.argsort(times, kind="stable"))


def _column_options(inputs: Inputs, side: str, options: DataOptions, progress: bool) -> ColumnOptions:
    selection = inputs.selections[side]

    def named(wanted: Sequence[str]) -> set[str]:
        aliases = {alias: selection.label(name) for name in selection.names for alias in (name, selection.label(name))}
        return {aliases[hit] for entry in wanted for hit in matches(entry, list(aliases))}

    return ColumnOptions(
        side=side,
        kind={"x": options.x_kind, "y": options.y_kind}.get(side, "table"),
        channels=options.channels,
        categorical=named(options.categorical),
        numeric=named(options.numeric),
        missing_values=options.missing_values,
        image_size=options.image_size,
        progress=progress,
        has_backbone=side in options.backbone_sides,
    )


def _group_table(columns: list[Column]) -> Table:
    return to_table(columns, {name for column in columns for name in scalar_names(column)}, (), None)


def group_codes(columns: list[Column]) -> np.ndarray:
    """(N,) a code for each row's group. Rows without one share a code."""
    return _codes(_group_table(columns))


def _codes(groups: Table) -> np.ndarray:
    return combined(np.zeros(len(groups), np.int64), *(groups.codes.T + 1))


def _complete_rows(
    variables: dict[str, Variable], columns: dict[str, list[Column]], options: DataOptions
) -> tuple[np.ndarray, list[Notice]]:
    gaps = np.zeros(len(variables["x"]), bool)
    counts: Counter[str] = Counter()
    for role, variable in variables.items():
        found, by_name = find_gaps(variable, columns[role][0], role)
        if found.any() and options.missing == "refuse":
            raise InputError(
                f"{role} has missing values (NaN) in {_worst(by_name)}, first at "
                f"{columns[role][0].place(int(found.argmax()))}. Fill them, or drop those rows with data.missing=drop."
            )
        gaps |= found
        counts |= by_name
    kept = np.flatnonzero(~gaps)
    if not gaps.any():
        return kept, []
    summary = f"{gaps.sum():,} of {len(gaps):,} rows have missing values, in {_worst(counts)}"
    if len(kept) < MIN_ROWS:
        raise InputError(f"Too few rows are left: {summary}. Leave out columns that are empty, or fill their gaps.")
    advice = "The estimate holds for the complete rows only; data.missing=refuse stops instead."
    return kept, [Notice("rows_dropped", f"{summary}, and were dropped. {advice}")]


def _worst(counts: Counter[str]) -> str:
    shown = ", ".join(f"{name!r} ({count:,})" for name, count in counts.most_common(5))
    return shown if len(counts) <= 5 else f"{shown} and {len(counts) - 5:,} more columns"


def _named(inputs: Inputs, options: DataOptions) -> list[str]:
    """The columns that data.x and data.y spell out. A pattern vouches for none."""
    wanted = [(inputs.x, options.x), (inputs.y, options.y)] if isinstance(options, FileData) else []
    entries = [(side, entry) for side, names in wanted for entry in names or () if not is_pattern(entry, side.names)]
    return [side.label(name) for side, entry in entries for name in matches(entry, side.names)]
