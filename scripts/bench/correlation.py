"""Figure 1 of Belghazi et al., "Mutual Information Neural Estimation" (2018): Gaussians, as correlation varies."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mine import tasks
from scripts.bench.accuracy import by_task, summarise
from scripts.bench.estimators import warm_up
from scripts.bench.report import Report, literal

DIMENSIONS = (2, 20)
CORRELATIONS = (-0.99, -0.9, -0.7, -0.5, -0.3, -0.1, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)


def run(report: Report, estimators: list[str], rows: int, every: int, seed: int) -> None:
    for estimator in estimators:
        warm_up(estimator)
    for dim in DIMENSIONS:
        for rho in CORRELATIONS[::every]:
            for estimator in estimators:
                report.add(f"{dim} dimensions", tasks.gaussian(dim, rho), rows, seed, estimator)
    table = report.table()
    report.finish({"Summary": summarise(table), "Estimates": by_task(table)}, plot(table, CORRELATIONS[::every]))


def plot(table: pd.DataFrame, correlations: tuple[float, ...]) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    fine = np.linspace(-0.99, 0.99, 199)
    panels = zip(figure.subplots(1, len(DIMENSIONS)), DIMENSIONS, table.groupby("group", sort=False), strict=True)
    for axes, dim, (title, panel) in panels:
        truth = [tasks.gaussian(dim, rho).mi for rho in fine]
        axes.plot(fine, truth, color="black", linewidth=1, label="truth")
        for index, (estimator, part) in enumerate(panel.groupby("estimator", sort=False)):
            marker = "osD^v"[index % 5]
            axes.plot(correlations, part["estimate"], marker, markersize=6 - index, label=literal(str(estimator)))
        axes.set(title=title, xlabel="correlation of each pair", ylabel="mutual information, in nats")
        axes.set_xticks([-1, -0.5, 0, 0.5, 1])
        axes.set_ylim(-0.05 * max(truth), 1.1 * max(truth))  # a diverged estimate must not flatten the rest
        axes.legend(loc="upper center", frameon=False)
    return figure
