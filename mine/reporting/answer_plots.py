"""The figure of a batch or a sweep: a ranking, or a curve over lags."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mine.config.durations import UNITS, common_unit
from mine.reporting.answer_table import p_column
from mine.reporting.names import shortened
from mine.reporting.plots import BLUE, GREEN, GREY, ORANGE, legible, new_figure
from mine.reporting.summary import SIGNIFICANCE

MOST_ROWS = 60
_UNIT_NAMES = {"D": "days", "h": "hours", "min": "minutes", "s": "seconds"}


def draw(table: pd.DataFrame, title: str, has_best_guess: bool) -> Figure:
    answered = table[table["error"] == ""]
    is_lags = "lag" in table
    shown = answered if is_lags else answered.head(MOST_ROWS)
    figure, (axes,) = new_figure(8, 4.5 if is_lags else 1.8 + 0.24 * len(shown))
    (_lags if is_lags else _ranking)(axes, shown if has_best_guess else shown.assign(best_estimate=None))
    notes = {f"the first {len(shown)} of {len(answered):,}": len(answered) - len(shown)}
    notes[f"{len(table) - len(answered):,} failed"] = len(table) - len(answered)
    notes_shown = (note for note, count in notes.items() if count)
    figure.set_title(textwrap.fill("; ".join([f"{title}, with 95% intervals", *notes_shown]), 80))
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=3)
    return figure


def _kinds(table: pd.DataFrame) -> list[tuple[pd.DataFrame, dict[str, str]]]:
    found = table[p_column(table)] < SIGNIFICANCE
    kinds = [
        (table[found], {"color": BLUE, "label": "adjusted " * ("p_adjusted" in table) + f"p < {SIGNIFICANCE}"}),
        (table[~found], {"color": GREY, "markerfacecolor": "white", "label": "not significant"}),
    ]
    return [(rows, style) for rows, style in kinds if len(rows)]


def _mark_warnings(axes: Axes, table: pd.DataFrame, across: pd.Series, up: pd.Series) -> None:
    codes = table["warnings"].map(lambda cell: set(cell.split()))
    if (warned := codes.map(bool)).any():
        label = textwrap.fill(f"warning: {', '.join(sorted(set().union(*codes)))}", 50)
        axes.plot(across[warned], up[warned], "s", color=ORANGE, markersize=12, markerfacecolor="none", label=label)


def _mark_best_guesses(axes: Axes, across: pd.Series, up: pd.Series) -> None:
    if across.notna().any() and up.notna().any():
        axes.plot(across, up, "x", color=GREEN, label="best guess, with no guarantee")


def _ranking(axes: Axes, table: pd.DataFrame) -> None:
    axes.axvline(0, color=GREY, linewidth=0.5)
    for rows, style in _kinds(table):
        axes.hlines(rows.index, rows["interval_low"], rows["interval_high"], color=style["color"])
        axes.plot(rows["mi"], rows.index, "o", **style)  # type: ignore[arg-type]
    _mark_warnings(axes, table, table["mi"], table.index.to_series())
    _mark_best_guesses(axes, table["best_estimate"], table.index.to_series())
    if "true_mi" in table and table["true_mi"].notna().any():
        axes.plot(table["true_mi"], table.index, "k|", markersize=12, label="true value")
    names, font = legible(*map(shortened, table["question"]))
    axes.set_yticks(table.index, names, **font)
    axes.set(xlabel="nats", ylim=(table.index[-1] + 0.5, -0.5))
    axes.grid(axis="y", alpha=0.2)


def _lags(axes: Axes, table: pd.DataFrame) -> None:
    unit = "rows"
    if table["lag"].dtype.kind == "m":
        unit = common_unit(table["lag"])
        table = table.assign(lag=pd.to_timedelta(table["lag"]) / UNITS[unit])
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.fill_between(table["lag"], table["interval_low"], table["interval_high"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(table["lag"], table["mi"], color=BLUE, linewidth=1)
    for rows, style in _kinds(table):
        axes.plot(rows["lag"], rows["mi"], "o", **style)  # type: ignore[arg-type]
    _mark_warnings(axes, table, table["lag"], table["mi"])
    _mark_best_guesses(axes, table["lag"], table["best_estimate"])
    axes.set(xlabel=f"lag in {_UNIT_NAMES.get(unit, unit)} (above 0: x comes before y)", ylabel="nats")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
