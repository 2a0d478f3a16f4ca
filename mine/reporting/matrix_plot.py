"""All pairs as a heat map, with related columns side by side."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram, linkage
from scipy.spatial.distance import squareform

from mine.reporting.names import shortened
from mine.reporting.plots import GREY, legible, new_figure

MOST_NAMES = 80


def draw_matrix(nats: pd.DataFrame, is_found: pd.DataFrame, title: str) -> Figure:
    """Clusters by exp(-2 I), which for a Gaussian pair is the share of variance that is not shared."""
    shown = nats.where(is_found).clip(lower=0)
    tree = linkage(squareform(np.exp(-2 * shown.fillna(0)), checks=False), "average", optimal_ordering=True)
    side = 4 + 0.14 * min(len(nats), MOST_NAMES)
    figure, (above, axes) = new_figure(side + 1.5, side + 1.2, 2, sharex=True, height_ratios=[1, 8])
    axes.spines[:].set_visible(True)
    branches = dendrogram(tree, no_plot=True)
    for across, up in zip(branches["icoord"], branches["dcoord"], strict=True):
        above.plot((np.array(across) - 5) / 10, up, color=GREY, linewidth=0.8)  # SciPy puts leaves at 5, 15, 25...
    above.set_axis_off()

    order = branches["leaves"]
    values = shown.to_numpy()[np.ix_(order, order)]
    # One near copy would leave all other cells one colour.
    top = float(np.nanquantile(values, 0.98)) if np.nansum(values) > 0 else 1.0
    image = axes.imshow(values, colormaps["viridis"].with_extremes(bad="white"), aspect="auto", vmin=0, vmax=top or 1)
    figure.colorbar(image, ax=axes, label="nats", shrink=0.6, extend="max")
    places = range(0, len(order), -(-len(order) // MOST_NAMES))
    names, font = legible(*(shortened(nats.index[order[at]]) for at in places))
    axes.set_xticks(places, names, rotation=90, fontsize="small", **font)
    axes.set_yticks(places, names, fontsize="small", **font)
    figure.set_title(textwrap.fill(f"{title}. White: none found, or no answer", int(9 * side)))
    return figure
