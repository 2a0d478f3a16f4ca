"""What each stage of the method is worth: the error with that stage turned off, on the kind of task that it serves."""

import shlex
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from mine import tasks
from mine.errors import InputError
from scripts.bench import realistic
from scripts.bench.accuracy import errors
from scripts.bench.estimators import DEFAULT
from scripts.bench.report import Report


class Stage(NamedTuple):
    off: str  # the override that turns it off
    tasks: Sequence[str]
    rows: int = 3000


_CURVED = ("product", "ring", "spread", "sine")
_TRAINED = ("delay", "spiral-multinormal-sparse-3-3-2-2.0", "parity")
STAGES = {
    "Normal scores, and all that needs them": Stage("preprocessing.enabled=false", ["sawtooth", "needle-cosine"]),
    "Projection pursuit": Stage("without=directions", [f"mixed-{name}" for name in _CURVED], 1000),
    "Screening": Stage("without=screening", ["delay", "needle-cosine"]),
    "The Gaussian critic": Stage("without=initialisation", ["staircase-cubic-6", "multinormal-dense-5-5-0.5"]),
    "Its ICA": Stage("without=unmixing", ["rotated-cubic-2", "rotated-cubic-6"]),
    "Its harmonics": Stage("without=harmonics", ["sine", "sawtooth", "needle-cosine"]),
    "Whole numbers' order": Stage("without=order", ["poisson-counts", "ratings"], 600),
    "Training": Stage("training.max_steps=1", _TRAINED),
    "MINE's moving average": Stage("bound=dv", _TRAINED),
    "Weight averaging": Stage("training.average_weights=false", _TRAINED),
    "The correction": Stage("critic.correction=[]", ["delay", "1v1-additive-0.1"]),
    "Stacking": Stage("without=stacking", ["sawtooth", "delay", "letters-6"]),
    "The baselines": Stage("evaluation.baselines=false", ["letters-6", "embeddings-384"]),
    "Latent factors": Stage("without=factors", ["head-direction"]),
    "Counts of symbols": Stage("without=symbols", ["cipher"]),
    "Nearest neighbours": Stage("without=neighbours", ["parity", "sawtooth", "delay"], 400),
    "Density models": Stage("without=densities", ["mixture-5-of-4", "gaussian-40-at-25"]),
}


def _mixed(task: tasks.Task) -> tasks.Task:
    """x is mixed linearly with columns of noise, which keeps the information."""

    def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = task.sample(rows, int(rng.integers(2**31)))
        x = np.hstack([x / x.std(0), rng.normal(size=(rows, 12))])
        return x @ rng.normal(size=(x.shape[1], x.shape[1])), y

    return tasks.Task(f"mixed-{task.name}", draw, lambda: task.mi)


def _task(name: str) -> tasks.Task:
    others = [*realistic.TASKS, *(_mixed(tasks.get(plain)) for plain in _CURVED)]
    return next((task for task in others if task.name == name), None) or tasks.get(name)


def run(report: Report, base: str, only: Sequence[str], seeds: range) -> None:
    chosen = {name: stage for name, stage in STAGES.items() if not only or any(text in stage.off for text in only)}
    if not chosen:
        raise InputError(f"No stage has {' or '.join(only)} in its override: {[one.off for one in STAGES.values()]}.")
    for name, stage in chosen.items():
        without = shlex.join([*shlex.split("" if base == DEFAULT else base), stage.off])
        for task, seed, estimator in product(map(_task, stage.tasks), seeds, (base, without)):
            report.add(name, task, realistic.ROWS.get(task.name, stage.rows), seed, estimator)
    report.finish({"Mean absolute error, with each stage and without": summarise(report.table(), base)})


def summarise(table: pd.DataFrame, base: str) -> pd.DataFrame:
    table = table.assign(bound=errors(table).abs(), best=(table["best"] - table["truth"]).abs())
    lines = []
    for stage, part in table.groupby("group", sort=False):
        on, off = part[part["estimator"] == base], part[part["estimator"] != base]
        lines.append(
            {
                "Stage": stage,
                "Tasks": ", ".join(part["task"].unique()),
                "The bound": f"{on['bound'].mean():.3f} → {off['bound'].mean():.3f}",
                "The best estimate": f"{on['best'].mean():.3f} → {off['best'].mean():.3f}",
                "CPU seconds": f"{on['seconds'].mean():.1f} → {off['seconds'].mean():.1f}",
            }
        )
    return pd.DataFrame(lines)
