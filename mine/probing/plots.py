"""The figure of a probe: information by depth and, if the input was asked about, the information plane."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mine.reporting.plots import BLUE, GREY, NotebookFigure


def draw(table: pd.DataFrame, rises: bool) -> Figure:
    panels = [_depth, _plane] if "input_mi" in table else [_depth]
    figure = NotebookFigure(figsize=(6.5 * len(panels), 4.5), dpi=110, layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        panel(axes, table)
        axes.spines[["top", "right"]].set_visible(False)
    if rises:
        caption = "True MI cannot rise along a chain. A rising bound means that the label gets easier to read."
        figure.supxlabel(caption, fontsize="small", color=GREY)
    return figure


def _depth(axes: Axes, table: pd.DataFrame) -> None:
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.vlines(table.index, table["interval_low"], table["interval_high"], color=BLUE)
    axes.plot(table.index, table["mi"], "o-", color=BLUE, linewidth=1)
    axes.set_xticks(table.index, _names(table), rotation=30, ha="right", parse_math=False)
    axes.set(title="Information about the label, and 95% intervals", xlabel="layer, in depth order", ylabel="nats")


def _plane(axes: Axes, table: pd.DataFrame) -> None:
    axes.plot(table["input_mi"], table["mi"], "o-", color=BLUE, linewidth=1)
    for name, *place in zip(_names(table), table["input_mi"], table["mi"], strict=True):
        axes.annotate(name, (place[0], place[1]), xytext=(5, 5), textcoords="offset points", parse_math=False)
    axes.set(title="Information plane", xlabel="about the input, nats", ylabel="about the label, nats")
    axes.margins(0.12)


def _names(table: pd.DataFrame) -> list[str]:
    return [name if len(name) <= 30 else "…" + name[-29:] for name in table["layer"]]
