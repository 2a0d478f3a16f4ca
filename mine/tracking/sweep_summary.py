"""What a sweep's parent run shows: a table and a plot of the estimate against what was swept."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mlflow.entities import Run

from mine.reporting.names import shortened
from mine.tracking.labels import QUESTION_TAG, SWEPT_TAG, WARNINGS_TAG
from mine.tracking.view import best_guess

NUMBERS = ("mi", "interval_low", "interval_high", "p_value", "true_mi")
BEST = ("best_estimate", "best_interval_low", "best_interval_high")
MOST_LINES, MOST_SERIES, MOST_TICKS = 30, 10, 12  # in the description, the legend, and on an axis of numbers
_MARKS = {"true_mi": ("true value", "k_", 16), "best_estimate": ("best guess, with no guarantee", "kx", 5)}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    swept: dict[str, str]
    numbers: dict[str, float]  # empty without an estimate
    warnings: str
    status: str
    question: str
    run_id: str


def rows_of(runs: Sequence[Run]) -> list[Row]:
    """In the order of the swept values. A run whose record does not say what was swept goes by its name."""
    rows = [
        Row(
            json.loads(run.data.tags.get(SWEPT_TAG, "{}")) or {"run": run.info.run_name},
            {key: value for key in NUMBERS + BEST if math.isfinite(value := run.data.metrics.get(key, math.nan))},
            run.data.tags.get(WARNINGS_TAG, ""),
            run.info.status,
            run.data.tags.get(QUESTION_TAG, ""),
            run.info.run_id,
        )
        for run in runs
    ]
    return sorted(rows, key=lambda row: ([_rank(value) for value in row.swept.values()], row.run_id))


def as_text(rows: Sequence[Row]) -> str:
    labels = [" ".join(f"{key}={value}" for key, value in row.swept.items()) for row in rows[:MOST_LINES]]
    width = max(map(len, labels))
    lines = [f"{'':{width}}     nats  95% interval            p  {'best guess (likely range)':<26}  warnings"]
    for label, row in zip(labels, rows, strict=False):
        numbers = "{mi:7.3f}  {interval_low:6.3f} to {interval_high:6.3f}  {p_value:7.2g}"
        notes = f"{best_guess(row.numbers) if BEST[0] in row.numbers else '':<26}  {row.warnings}"
        answer = f"{numbers.format_map(row.numbers)}  {notes}" if _is_answered(row) else row.status.lower()
        lines.append(f"{label:{width}}  {answer}".rstrip())
    more = f"\n\nsweep.csv has all {len(rows):,} runs." if len(rows) > MOST_LINES else ""
    return "\n".join(lines) + more


def write_files(rows: Sequence[Row], folder: Path) -> None:
    keys = list(dict.fromkeys(key for row in rows for key in row.swept))
    with (folder / "sweep.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow([*map(_as_cell, keys), *NUMBERS, "warnings", "status", "run_id", *BEST])
        for row in rows:
            swept = [_as_cell(row.swept.get(key, "")) for key in keys]
            numbers, best = (map(row.numbers.get, names) for names in (NUMBERS, BEST))
            table.writerow([*swept, *numbers, row.warnings, row.status, row.run_id, *best])
    if answered := [row for row in rows if _is_answered(row)]:
        draw(answered, keys).savefig(folder / "sweep.png")


def draw(rows: Sequence[Row], keys: Sequence[str]) -> Figure:
    """Against the key with the most values. Seeds are repeats, and each choice of the other keys is a series."""
    distinct = {key: sorted({row.swept.get(key, "") for row in rows}, key=_rank) for key in keys}
    along = max(keys, key=lambda key: (key != "seed" and len(distinct[key]) > 1, len(distinct[key])))
    series = defaultdict(list)
    for row in rows:
        series[" ".join(f"{key}={own}" for key, own in row.swept.items() if key not in (along, "seed"))].append(row)

    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    places, is_ordered = _lay_out(axes, distinct[along], along)
    for at, (label, own) in enumerate(series.items()):
        shift = 0 if is_ordered else 0.4 * ((at + 0.5) / len(series) - 0.5)
        x = [places[row.swept.get(along, "")] + shift for row in own]
        mi, low, high = ([row.numbers[key] for row in own] for key in NUMBERS[:3])
        axes.vlines(x, low, high, color=f"C{at}", alpha=0.6)
        axes.plot(x, mi, "o", color=f"C{at}", label=label.replace("$", r"\$") if len(series) <= MOST_SERIES else "")
        if is_ordered:
            steps = sorted(set(x))
            means = [fmean(value for place, value in zip(x, mi, strict=True) if place == step) for step in steps]
            axes.plot(steps, means, color=f"C{at}", linewidth=1)
    for name, (label, style, size) in _MARKS.items():
        if marks := [(places[row.swept.get(along, "")], row.numbers[name]) for row in rows if name in row.numbers]:
            axes.plot(*zip(*marks, strict=True), style, markersize=size, label=label)
    axes.set(title="Estimates, and their 95% intervals", ylabel="nats")
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=3)
    return figure


def _lay_out(axes: Axes, values: list[str], key: str) -> tuple[dict[str, float], bool]:
    """Each value's place on the x axis, and whether the values are quantities."""
    axes.set_xlabel(key, parse_math=False)
    numbers = [number for value in values if (number := _number(value)) is not None]
    is_numeric = len(numbers) == len(values)
    places = numbers if is_numeric else list(map(float, range(len(values))))
    if is_numeric and key != "seed" and 0 < 10 * places[0] < places[-1]:
        axes.set_xscale("log")
    if not is_numeric or len(values) <= MOST_TICKS:
        labels = list(map(shortened, values))
        axes.set_xticks(places, labels, parse_math=False, rotation=90 * (len("".join(labels)) > 70))
        axes.set_xticks([], minor=True)
    axes.margins(x=0.1)
    return dict(zip(values, places, strict=True)), is_numeric and key != "seed"


def _is_answered(row: Row) -> bool:
    return row.numbers.keys() >= set(NUMBERS[:4])


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _rank(text: str) -> tuple[bool, float, str]:
    number = _number(text)
    return number is None, number or 0.0, text


def _as_cell(text: str) -> str:
    """A spreadsheet would run a value such as =cmd(), unless an apostrophe marks it as text."""
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) and _number(text) is None else text
