"""What a sweep's parent run shows: the table and the plot of a batch, with a row for each job."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from mlflow.entities import Run

from mine.reporting.answer_plots import draw
from mine.reporting.answer_table import safe_csv, table_lines
from mine.reporting.summary import wrapped
from mine.tracking.labels import CONDITIONAL_TAG, REASON_TAG, SWEPT_TAG, swept_name, warning_codes

NUMBERS = ["mi", "interval_low", "interval_high", "p_value", "true_mi"]
BEST = ["best_estimate", "best_interval_low", "best_interval_high"]


def summarise(runs: Sequence[Run], title: str, folder: Path) -> str:
    """Writes `sweep.csv`, and `sweep.png` if any job has one estimate: a batch has a table of its own."""
    runs = sorted(runs, key=lambda run: [_rank(value) for value in _swept(run).values()])
    table = pd.DataFrame(map(_row, runs))
    swept = pd.DataFrame(map(_swept, runs)).fillna("")
    (folder / "sweep.csv").write_bytes(safe_csv(swept.join(table[[*NUMBERS, "warnings", "status", "run_id", *BEST]])))
    table = table.fillna({"best_interval_high": math.inf})
    answered, lines = table[table["error"] == ""], []
    if len(answered):
        has_best_guess = bool(answered["best_estimate"].notna().all())
        draw(answered.reset_index(drop=True), title, has_best_guess).savefig(folder / "sweep.png")
        lines = [*table_lines(answered, has_best_guess), ""]
    lines += [wrapped(f"{name}: {error}") for name, error in table[["question", "error"]].to_numpy() if error]
    return "\n".join(lines).rstrip()


def _swept(run: Run) -> dict[str, str]:
    """A run whose record does not say what was swept goes by its name."""
    return json.loads(run.data.tags.get(SWEPT_TAG, "{}")) or {"run": run.info.run_name}


def _row(run: Run) -> dict[str, object]:
    tags, metrics, status = run.data.tags, run.data.metrics, run.info.status
    return {
        "question": swept_name(_swept(run)),
        **{name: metrics.get(name, math.nan) for name in NUMBERS + BEST},
        "warnings": " ".join(warning_codes(tags)),
        "conditional": CONDITIONAL_TAG in tags,
        "error": "" if metrics.keys() >= set(NUMBERS[:4]) else f"{status.lower()}. {tags.get(REASON_TAG, '')}",
        "status": status,
        "run_id": run.info.run_id,
    }


def _rank(value: str) -> tuple[float, str]:
    """Numbers in their order, and then words."""
    number = float(pd.to_numeric(value, errors="coerce"))
    return math.inf if math.isnan(number) else number, value
