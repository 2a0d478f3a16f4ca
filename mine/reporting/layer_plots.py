"""The figures of a probe: by depth, and across epochs."""

from itertools import cycle

import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mine.reporting.names import shortened
from mine.reporting.plots import BLUE, GREY, legible, new_figure

_PLANE = {"title": "Information plane", "xlabel": "about the input, nats", "ylabel": "about the label, nats"}
_RISE = "True MI cannot rise along a chain. A rising bound means that the label gets easier to read."
_FALL = "Both axes are lower bounds. A move to the left says that the input got harder to read, and no more."


def draw_layers(table: pd.DataFrame, rises: bool) -> Figure:
    """Information by depth and, if the input was asked about, the information plane."""
    count = 2 if "input_mi" in table else 1
    # On an axis of its own, the plane would magnify differences that lie within the intervals.
    figure, (depth, *planes) = new_figure(6.5 * count, 4.5, 1, count, sharey=True)
    names, font = legible(*map(shortened, table["layer"]))
    depth.axhline(0, color=GREY, linewidth=0.5)
    depth.vlines(table.index, table["interval_low"], table["interval_high"], color=BLUE)
    depth.plot(table.index, table["mi"], "o-", color=BLUE, linewidth=1)
    depth.set_xticks(table.index, names, rotation=30, ha="right", **font)
    depth.set(title="Information about the label, and 95% intervals", xlabel="layer, in depth order", ylabel="nats")
    for plane in planes:
        plane.plot(table["input_mi"], table["mi"], "o-", color=BLUE, linewidth=1)
        for name, across, up in zip(names, table["input_mi"], table["mi"], strict=True):
            plane.annotate(name, (across, up), xytext=(5, 5), textcoords="offset points", **font)
        plane.set(**_PLANE)
        plane.margins(0.12)
    if rises:
        figure.supxlabel(_RISE, fontsize="small", color=GREY)
    return figure


def draw_epochs(table: pd.DataFrame) -> Figure:
    """Each layer's path through the plane, and beside it the label's information by epoch, with 95% intervals."""
    figure, (plane, by_epoch) = new_figure(12, 4.8, 1, 2, sharey=True, width_ratios=(3, 2))
    shade, layers = Normalize(table["epoch"].min(), table["epoch"].max()), table.groupby("layer", sort=False)
    names, font = legible(*(shortened(str(name)) for name, _ in layers))
    for (_, rows), marker in zip(layers, cycle("os^DvP*X")):
        (line,) = by_epoch.plot(rows["epoch"], rows["mi"], marker=marker, linewidth=1)
        interval = rows["interval_low"], rows["interval_high"]
        by_epoch.fill_between(rows["epoch"], *interval, color=line.get_color(), alpha=0.15, linewidth=0)
        plane.plot(rows["input_mi"], rows["mi"], color=line.get_color(), linewidth=1)
        plane.hlines(rows["mi"], rows["input_interval_low"], rows["input_interval_high"], line.get_color(), alpha=0.3)
        dots = plane.scatter(rows["input_mi"], rows["mi"], c=rows["epoch"], norm=shade, marker=marker, zorder=3)
    figure.colorbar(dots, ax=plane, label="epoch", ticks=MaxNLocator(integer=True))
    legend = figure.legend(by_epoch.lines, names, title="layer", frameon=False, loc="outside right upper")
    for text in legend.get_texts():
        text.update(font)
    plane.set(**_PLANE)
    by_epoch.set(title="About the label, and 95% intervals", xlabel="epoch")
    by_epoch.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.supxlabel(_FALL, fontsize="small", color=GREY)
    return figure
