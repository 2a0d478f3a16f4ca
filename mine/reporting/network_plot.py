"""A network's series on a circle, with an arrow for each pair that is linked."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from mine.reporting.names import shortened
from mine.reporting.plots import BLUE, GREY, legible, new_figure

BEND = 0.15  # of an arrow, so that the two directions do not overlap


def draw_network(links: pd.DataFrame, series: Sequence[str], title: str) -> Figure:
    side = 6.5 + 0.1 * len(series)
    figure, (axes,) = new_figure(side, side)
    places = dict(zip(series, 1j * np.exp(-2j * np.pi * np.arange(len(series)) / len(series)), strict=True))
    names, font = legible(*map(shortened, series))
    for name, place in zip(names, places.values(), strict=True):
        axes.plot(place.real, place.imag, "o", color=GREY, markersize=10)
        turn, is_left = np.angle(place, deg=True) if len(series) > 12 else 0, place.real < -1e-6
        label = axes.text(1.08 * place.real, 1.08 * place.imag, name, rotation_mode="anchor", va="center", **font)
        label.set(rotation=turn and turn + 180 * is_left, ha="right" if is_left else "left")

    strongest = max(links["mi"].max(), 1e-3)
    for (source, target), pair in links.groupby(["source", "target"], sort=False):
        start, end, share = places[str(source)], places[str(target)], max(pair["mi"].max(), 0) / strongest
        arrow = FancyArrowPatch(
            (start.real, start.imag), (end.real, end.imag), arrowstyle="-|>", connectionstyle=f"arc3,rad={BEND}"
        )
        arrow.set(color=BLUE, linewidth=0.7 + 3.5 * share, mutation_scale=18)
        arrow.shrinkA, arrow.shrinkB = 24, 9  # points. A tail must not hide a head
        axes.add_patch(arrow)
        middle = (start + end) / 2 - 0.5j * BEND * (end - start)
        lags = ", ".join(name.rpartition("lag ")[2] for name in pair.sort_values("lag")["question"])
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.text(middle.real, middle.imag, lags, ha="center", va="center", fontsize="small", bbox=box)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
    key = f"Numbers are lags, and the widest arrow is {strongest:.3f} nats" if len(links) else "None was found"
    figure.set_title(textwrap.fill(f"{title}. {key}", int(10 * side)))
    return figure
