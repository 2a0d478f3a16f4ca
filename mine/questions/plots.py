"""The figure of a batch: a ranking, or a curve over lags."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mine.reporting.plots import BLUE, GREY, NotebookFigure

MOST_ROWS = 60


def draw(table: pd.DataFrame, level: float) -> Figure:
    answered = table[table["error"] == ""]
    is_lags = "lag" in table
    shown = answered if is_lags else answered.head(MOST_ROWS)
    figure = NotebookFigure(figsize=(8, 4.5 if is_lags else 1.8 + 0.24 * len(shown)), dpi=110, layout="constrained")
    axes = figure.subplots()
    (_lags if is_lags else _ranking)(axes, shown, level)
    notes = {f"the first {len(shown)} of {len(answered):,}": len(answered) - len(shown)}
    notes[f"{len(table) - len(answered):,} failed"] = len(table) - len(answered)
    axes.set_title(
        "; ".join(["Mutual information with y, and 95% intervals", *(note for note in notes if notes[note])])
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=2)
    return figure


def _kinds(table: pd.DataFrame, level: float) -> list[tuple[pd.DataFrame, dict[str, str]]]:
    found = table["p_adjusted"] < level
    kinds = [
        (table[found], {"color": BLUE, "label": f"adjusted p < {level}"}),
        (table[~found], {"color": GREY, "markerfacecolor": "white", "label": "not significant"}),
    ]
    return [(rows, style) for rows, style in kinds if len(rows)]


def _ranking(axes: Axes, table: pd.DataFrame, level: float) -> None:
    axes.axvline(0, color=GREY, linewidth=0.5)
    for rows, style in _kinds(table, level):
        axes.hlines(rows.index, rows["interval_low"], rows["interval_high"], color=style["color"])
        axes.plot(rows["mi"], rows.index, "o", **style)  # type: ignore[arg-type]
    names = [name if len(name) <= 40 else name[:39] + "…" for name in table["question"]]
    axes.set_yticks(table.index, [" ".join(name.split()) for name in names], parse_math=False)
    axes.set(xlabel="nats", ylim=(len(table) - 0.5, -0.5))
    axes.grid(axis="y", alpha=0.2)


def _lags(axes: Axes, table: pd.DataFrame, level: float) -> None:
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.fill_between(table["lag"], table["interval_low"], table["interval_high"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(table["lag"], table["mi"], color=BLUE, linewidth=1)
    for rows, style in _kinds(table, level):
        axes.plot(rows["lag"], rows["mi"], "o", **style)  # type: ignore[arg-type]
    axes.set(xlabel="lag in rows (above 0: x comes before y)", ylabel="nats")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
