"""What each stage of the method is worth: the suites' error with that stage turned off."""

import shlex
from collections.abc import Sequence

import pandas as pd

from mine import tasks
from scripts.bench.accuracy import errors
from scripts.bench.estimators import DEFAULT
from scripts.bench.report import Report

STAGES = {
    "Ranking, and all that needs it": "preprocessing.enabled=false",
    "Screening": "preprocessing.screen=false",
    "The Gaussian start": "preprocessing.start=false",
    "Its standardised columns": "preprocessing.standardise=false",
    "Its ICA": "preprocessing.unmix=false",
    "Its harmonics": "preprocessing.harmonics=false",
    "Training": "training.max_steps=1",
    "MINE's moving average": "bound=dv",
    "Weight averaging": "training.average_weights=false",
    "Input noise": "training.input_noise=false",
    "The correction": "critic.correction=[]",
    "Calibration": "evaluation.calibrate=false",
    "Whole numbers' order": "preprocessing.order=false",
    "The baselines": "evaluation.baselines=false",
    "Patches": "encoder.patches=false",
    "Giving up without a lead": "training.needs_lead=false",
}


def run(report: Report, base: str, chosen: Sequence[tuple[str, tasks.Task]], rows: int, seed: int) -> None:
    prefix = [] if base == DEFAULT else shlex.split(base)
    variants = {"Nothing": base} | {stage: shlex.join([*prefix, override]) for stage, override in STAGES.items()}
    for suite, task in chosen:
        for estimator in variants.values():
            report.add(suite, task, rows, seed, estimator)
    report.finish({"Mean absolute error": summarise(report.table(), variants)})


def summarise(table: pd.DataFrame, variants: dict[str, str]) -> pd.DataFrame:
    table = table.assign(error=errors(table).abs())
    by_task = table.pivot(index="task", columns="estimator", values="error")
    lines = []
    for stage, estimator in variants.items():
        own = table[table["estimator"] == estimator]
        loss = by_task[estimator] - by_task[variants["Nothing"]]
        by_suite = own.groupby("group", sort=False)["error"].mean().to_dict()
        worst = f"{loss.max():.3f} on {loss.idxmax()}" if loss.max() > 0 else ""
        lines.append({"Off": stage, **by_suite, "Largest loss": worst, "CPU seconds": f"{own['seconds'].mean():.1f}"})
    return pd.DataFrame(lines)
