"""Whether the p-value and the interval keep their promises, over many small data sets of several kinds."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binomtest

from mine import tasks
from scripts.bench.report import Report

LEVEL = 0.05
INDEPENDENT, DEPENDENT = "independent", "dependent"

# Weak and strong, linear and not, heavy tails, ties and a label.
KINDS = [
    tasks.gaussian(1, 0.3),
    tasks.gaussian(10, 0.2),
    *map(tasks.get, ["student-identity-2-2-2", "spiral-multinormal-sparse-3-3-2-2.0", "ring"]),
    *map(tasks.get, ["spread", "ratings", "parity"]),
]


def unpaired(task: tasks.Task) -> tasks.Task:
    """The same two marginals, taken from different rows, so that the truth is 0."""

    def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = task.sample(2 * rows, int(rng.integers(2**32)))
        return x[:rows], y[rows:]

    return tasks.Task(task.name, draw, lambda: 0.0)


def run(report: Report, estimator: str, sizes: list[int], runs: int, seed: int) -> None:
    for rows in sizes:
        for index in range(runs):
            task, run_seed = KINDS[index % len(KINDS)], seed * 1_000_000 + index
            report.add(INDEPENDENT, unpaired(task), rows, run_seed, estimator)
            report.add(DEPENDENT, task, rows, run_seed, estimator)
    table = report.table()
    report.finish({"Summary": summarise(table, ["rows"]), "By kind": summarise(table, ["rows", "task"])}, plot(table))


def rate(events: pd.Series) -> str:
    """A share of runs, with its exact 95% interval."""
    low, high = binomtest(int(events.sum()), len(events)).proportion_ci()
    return f"{events.mean():.1%} ({low:.1%} to {high:.1%})"


def summarise(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    lines = []
    for key, part in table.groupby(by, sort=False):
        null, real = (part[part["group"] == group] for group in (INDEPENDENT, DEPENDENT))
        lines.append(
            {
                **{name.capitalize(): value for name, value in zip(by, key, strict=True)},
                "Runs": f"{len(null)} + {len(real)}",
                f"False alarms at p < {LEVEL}": rate(null["p_value"] < LEVEL),
                "Low end above the truth, independent": rate(null["low"] > null["truth"]),
                "Low end above the truth, dependent": rate(real["low"] > real["truth"]),
                "Power": rate(real["p_value"] < LEVEL),
                "No answer": part["p_value"].isna().sum(),
            }
        )
    return pd.DataFrame(lines)


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    titles = {INDEPENDENT: "Independent: honest on or below the diagonal", DEPENDENT: "Dependent: higher is better"}
    for axes, (group, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for rows, part in table[table["group"] == group].groupby("rows"):
            axes.ecdf(part["p_value"].fillna(1.0), label=f"{rows:,} rows")
        axes.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
        axes.axvline(LEVEL, color="0.6", linewidth=0.8, linestyle=":")
        axes.set(title=title, xlabel="p", ylabel="share of runs with a p-value of at most p", ylim=(0, 1.02))
        axes.legend(loc="lower right", frameon=False)
    return figure
