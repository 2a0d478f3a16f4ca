"""mine against a sceptic's baselines on real pairs. All are lower bounds, so higher is better."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scripts.bench import sceptic
from scripts.bench.estimators import measure
from scripts.bench.real_pairs import TUNED, UNSEEN
from scripts.bench.report import Report


def run(report: Report, estimators: Sequence[str], only: Sequence[str], seed: int) -> None:
    lines = []
    for name, load in (TUNED | UNSEEN).items():
        if only and not any(text in name for text in only):
            continue
        x, y = load()
        bound, baseline, seconds = max(_timed(baseline, x, y) for baseline in _baselines(x, y))
        line = {
            "Pair": name,
            "Unseen": "yes" * (name in UNSEEN),
            "Baseline": f"{baseline} {bound:.3f} ({seconds:.0f} s)",
        }
        for estimator in estimators:
            found = measure(estimator, x, y, seed)
            line[estimator] = f"{found['estimate']:.3f} ({found['seconds']:.0f} s) {found['warnings']}".strip()
        print(*line.values(), sep="  |  ", flush=True)
        lines.append(line)
    report.finish({"Held-out bounds, with CPU seconds": pd.DataFrame(lines)})


def _baselines(x: np.ndarray, y: np.ndarray) -> list[Callable[..., float]]:
    if y.ndim > 1:
        return [sceptic.pca_cca]
    return [sceptic.linear_probe, sceptic.small_cnn] if x.ndim == 4 else [sceptic.linear_probe]


def _timed(baseline: Callable[..., float], x: np.ndarray, y: np.ndarray) -> tuple[float, str, float]:
    with threadpool_limits(1):
        start = time.process_time()
        return baseline(x, y), baseline.__name__, time.process_time() - start
