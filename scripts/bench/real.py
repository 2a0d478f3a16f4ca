"""mine against a sceptic's baselines on real pairs. All are lower bounds, so higher is better."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mine.errors import InputError
from scripts.bench import sceptic
from scripts.bench.estimators import measure
from scripts.bench.real_pairs import TUNED, UNSEEN
from scripts.bench.report import Report


def run(report: Report, estimators: Sequence[str], only: Sequence[str], seed: int) -> None:
    """`only` holds parts of the pairs' names, or "tuned" or "unseen"."""
    tables = {}
    for group, pairs in {"tuned": TUNED, "unseen": UNSEEN}.items():
        names = [name for name in pairs if not only or any(text == group or text in name for text in only)]
        if names:
            lines = [_line(name, *pairs[name](), estimators, seed) for name in names]
            tables[f"Held-out bounds on {group} pairs, with CPU seconds"] = pd.DataFrame(lines)
    if not tables:
        raise InputError(f"No pair's name holds any of {list(only)}. The names are: {'; '.join(TUNED | UNSEEN)}.")
    report.finish(tables)


def _line(name: str, x: np.ndarray, y: np.ndarray, estimators: Sequence[str], seed: int) -> dict[str, str]:
    bounds = sorted((_timed(baseline, x, y) for baseline in _baselines(x, y)), reverse=True)
    line = {"Pair": name, "Baselines": ", ".join(f"{own} {bound:.3f} ({took:.1f} s)" for bound, own, took in bounds)}
    for estimator in estimators:
        found = measure(estimator, x, y, seed)
        line[estimator] = f"{found['estimate']:.3f} ({found['seconds']:.1f} s) {found['warnings']}".strip()
    print(*line.values(), sep="  |  ", flush=True)
    return line


def _baselines(x: np.ndarray, y: np.ndarray) -> list[Callable[..., float]]:
    if y.ndim > 1:
        return [sceptic.pca_cca]
    return [sceptic.linear_probe, sceptic.small_cnn] if x.ndim == 4 else [sceptic.linear_probe]


def _timed(baseline: Callable[..., float], x: np.ndarray, y: np.ndarray) -> tuple[float, str, float]:
    with threadpool_limits(1):
        start = time.process_time()
        return baseline(x, y), baseline.__name__, time.process_time() - start
