"""The figure of one estimate, and what all figures share."""

from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mine.reporting.summary import has_best_guess, headline, is_bound, span

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#666666"


class NotebookFigure(Figure):
    """Stays out of pyplot's global state, yet shows in a notebook."""

    def set_title(self, title: str) -> None:
        (title,), font = legible(title)
        self.suptitle(title, **font)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()


def new_figure(width: float, height: float, *shape: int, **layout: Any) -> tuple[NotebookFigure, list[Axes]]:
    """In inches. The other arguments are those of `subplots`."""
    figure = NotebookFigure(figsize=(width, height), dpi=110, layout="constrained")
    figure.subplots(*shape, **layout)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def legible(*texts: str) -> tuple[list[str], dict[str, Any]]:
    """Users' texts, and the style to draw them in: with any installed font that has their script, or as code points."""
    lacking, families = set("".join(texts)) - {"\n"}, list(rcParams["font.family"])
    usual = font_manager.FontEntry(font_manager.findfont(font_manager.FontProperties()), name=families[0])
    for entry in [usual, *font_manager.fontManager.ttflist]:
        is_plain = entry is usual or (entry.style, entry.weight) == ("normal", 400)
        if lacking and is_plain and "Last Resort" not in entry.name:  # which claims every character, and draws boxes
            with suppress(OSError, RuntimeError):  # a font that has gone since matplotlib listed it
                font = font_manager.get_font(entry.fname)
                found = {sign for sign in lacking if sign.isprintable() and font.get_char_index(ord(sign))}
                lacking, families = lacking - found, families + [entry.name] * bool(found)
    spelt = {ord(sign): f"<U+{ord(sign):04X}>" for sign in lacking}
    return [text.translate(spelt) for text in texts], {"fontfamily": families, "parse_math": False}


def draw(record: dict[str, Any]) -> Figure:
    """`record` is the contents of `result.json`."""
    panels = (_learning, _folds, _scores) if record["fold_estimates"] else (_folds,)
    figure, places = new_figure(7 + 2 * len(panels), 4.2, 1, len(panels))
    codes = ", ".join(warning["code"] for warning in record["warnings"])
    names = record.get("names") or {}  # a result may have been stored without them
    subject = names and f"{names['x']} against {names['y']}" + (f", given {names['given']}" if "given" in names else "")
    lines = [subject, f"{headline(record)},  p = {record['p_value']:.2g}", codes and f"Warnings: {codes}"]
    figure.set_title("\n".join(line for line in lines if isinstance(line, str) and line))
    for axes, panel in zip(places, panels, strict=True):
        panel(axes, record)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, fontsize="small")
    return figure


def _learning(axes: Axes, record: dict[str, Any]) -> None:
    curves = record["curves"]
    term, height = ("bound", "bound") if is_bound(record) else ("term", "gain in log-likelihood")
    title = "Learning" + f" (of the larger {term})" * record["conditional"]
    axes.set(title=title, xlabel="step", ylabel=f"{height}, nats")
    if not curves["steps"]:
        return
    validation = np.array(curves["validation"], float)
    axes.plot(curves["steps"], np.array(curves["training"], float), color=ORANGE, label="training rows")
    axes.plot(curves["steps"], validation, color=BLUE, alpha=0.25, linewidth=0.8)
    axes.plot(curves["steps"], validation.mean(1), color=BLUE, label="validation rows (thin: each fold)")


def _folds(axes: Axes, record: dict[str, Any]) -> None:
    estimates = record["fold_estimates"]
    axes.set(title="Held-out estimates" * bool(estimates), ylabel="nats", xlabel="fold")
    axes.xaxis.set_visible(bool(estimates))
    axes.axhspan(*record["interval"], color=BLUE, alpha=0.15, linewidth=0, label="95% interval")
    is_guarantee = is_bound(record) and not record["conditional"]
    axes.axhline(record["mi"], color=BLUE, label="lower bound" if is_guarantee else "estimate")
    axes.plot(range(1, len(estimates) + 1), estimates, "o", color=BLUE)
    beside = {"true value": ("true_mi", "black", "--"), "linear-Gaussian": ("gaussian_mi", GREY, ":")}
    for label, (key, colour, style) in (beside | {"label entropy": ("label_entropy", ORANGE, "-.")}).items():
        if record[key] is not None:
            axes.axhline(record[key], color=colour, linestyle=style, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if has_best_guess(record):
        _best_guess(axes, record["best_estimate"], *record["best_interval"])
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, top + (top - bottom) / 2)  # room for the legend


def _best_guess(axes: Axes, estimate: float, low: float, high: float | None) -> None:
    """A range with no top runs off the panel."""
    axes.axhline(estimate, color=GREEN, label=f"best guess, likely {span(low, high)}")
    if high is None:
        bottom, top = axes.set_ylim(axes.get_ylim())
        high = 2 * top - bottom
    axes.axhspan(low, high, color=GREEN, alpha=0.12, linewidth=0)


def _scores(axes: Axes, record: dict[str, Any]) -> None:
    scores = record["scores"]
    axes.set(title="Scores of held-out pairs", xlabel="pointwise mutual information, nats", ylabel="pairs")
    axes.stairs(scores["true"], scores["edges"], fill=True, color=BLUE, alpha=0.6, label="true pairs")
    axes.stairs(scores["shuffled"], scores["edges"], fill=True, color=ORANGE, alpha=0.6, label="shuffled pairs")
