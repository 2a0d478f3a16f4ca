"""The view of the runs that shows their answers, in the form in which MLflow's dashboard stores a shared view."""

import json
from collections.abc import Mapping

VIEW_KEY = "mine"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"  # of an experiment
_ANSWER = ("mi", "interval_low", "interval_high", "p_value")
_WIDTHS = {  # pixels, in order; the answer fits a laptop's screen beside MLflow's side panels
    "attributes.`Run Name`": 255,
    "runDateAndNestInfo": 135,
    "tags.`nats`": 70,
    "tags.`interval`": 125,
    "tags.`p`": 75,
    "tags.`warnings`": 170,
    "tags.`best_guess`": 205,
    "attributes.`Dataset`": 235,
    **{f"metrics.`{name}`": 185 for name in (*_ANSWER, "best_estimate")},  # to sort by
}
_CHARTS = {"mi": "BAR", "bound/validation": "LINE", "bound/training": "LINE"}


def answer_tags(metrics: Mapping[str, float]) -> dict[str, str]:
    """The final metrics, rounded. The table cuts a long number's end off, and would show 3.2154e-17 as 3.21…"""
    if not metrics.keys() >= set(_ANSWER):
        return {}
    mi, low, high, p_value = (metrics[name] for name in _ANSWER)
    tags = {"nats": f"{mi:z.3f}", "interval": f"{low:z.3f} to {high:z.3f}", "p": f"{p_value:.2g}"}
    return tags | ({"best_guess": best_guess(metrics)} if "best_estimate" in metrics else {})


def best_guess(metrics: Mapping[str, float]) -> str:
    low, high = metrics["best_interval_low"], metrics.get("best_interval_high")
    return f"{metrics['best_estimate']:z.3f} ({low:z.3f} {'or more' if high is None else f'to {high:z.3f}'})"


def view() -> str:
    """The dashboard adds the other charts after these."""
    section = {"uuid": "main", "name": "Estimate", "display": True, "isReordered": True}
    shared = {"metricSectionId": "main", "isGenerated": True, "lineSmoothness": 0}
    charts = [
        {"uuid": f"main-{at}", "type": kind, "metricKey": key, **shared}
        for at, (key, kind) in enumerate(_CHARTS.items())
    ]
    return json.dumps(
        {
            "selectedColumns": list(_WIDTHS),
            "columnOrder": list(_WIDTHS),
            "columnWidths": _WIDTHS,
            # The start time by its other name. Under the usual one, nested runs are folded away with their answers.
            "orderByKey": "attributes.`created`",
            "compareRunSections": [section],
            "compareRunCharts": charts,
            "isAccordionReordered": True,
        }
    )
