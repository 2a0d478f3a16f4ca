"""The power of the permutation test from 20 to 200 rows, beside Spearman's test and distance correlation's.

Nothing is trained: the critic's p-value is taken as 1, so a whole estimate finds at least as much.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import spearmanr

from mine.config.compose import compose
from mine.data.load import make_pairs
from mine.statistics.permutation import joined_p_value
from scripts.bench.report import to_markdown

LEVEL = 0.05
# Of a normal x, with the strength that gives a middling power.
SIGNALS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "line": (lambda x: x, 2.3),
    "exponential": (np.exp, 1.9),
    "step": (np.sign, 2.6),
    "parabola": (np.square, 3.2),
    "vee": (np.abs, 6.5),
    "wave": (lambda x: np.sin(3 * x), 8.0),
}
NULLS = ("independent", "groups", "series")


def draw(kind: str, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    x, y = rng.normal(size=(2, rows))
    if kind == "groups":
        groups = np.arange(rows) // 2
        x, y = np.stack([x, y]) + 2 * rng.normal(size=(2, rows))[:, groups]
        return x, y, groups
    if kind == "series":
        x, y = lfilter([1], [1, -0.6], [x, y])
    elif kind in SIGNALS:
        signal, strength = SIGNALS[kind]
        y = y + strength / rows**0.5 * signal(x)
    return x, y, None


def distance_correlation_p_value(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> float:
    a, b = (np.abs(own[:, None] - own) for own in (x, y))
    a = a - a.mean(0) - a.mean(1)[:, None] + a.mean()
    shuffled = [np.vdot(a, b[order][:, order]) for order in (rng.permutation(len(x)) for _ in range(199))]
    return float(1 + np.count_nonzero(shuffled >= np.vdot(a, b))) / 200


def run(sizes: list[int], runs: int, seed: int) -> None:
    rng, lines = np.random.default_rng(seed), []
    for kind in (*NULLS, *SIGNALS):
        options = compose([f"data.time={kind == 'series'}"]).data
        for rows in sizes:
            p_values = []
            for index in range(runs):
                x, y, groups = draw(kind, rows, rng)
                ours = joined_p_value(1.0, make_pairs(x, y, None, groups, options), index)
                p_values.append([ours, spearmanr(x, y).pvalue, distance_correlation_p_value(x, y, rng)])
            lines.append([kind, rows, *np.mean(np.array(p_values) <= LEVEL, 0)])
    print(to_markdown(pd.DataFrame(lines, columns=["Kind", "Rows", "mine", "Spearman", "Distance correlation"])))
