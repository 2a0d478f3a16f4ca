"""Random networks of linear and curved links, found by mine and by tigramite's PCMCI (Runge et al., 2019)."""

import signal
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import mine
from scripts.bench.peers import peer

SERIES, LAGS, LINKS = 10, 5, 15
Link = tuple[int, int, int]  # source, target and lag
# All grow no faster than a line, so that a loop of links cannot explode.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "line": lambda x: x,
    "step": lambda x: 1.3 * np.tanh(2 * x),
    "vee": lambda x: 1.5 * np.abs(x) - 1.4,
    "bump": lambda x: 2.8 * np.exp(-(x**2)) - 1.4,
    "wave": lambda x: 1.4 * np.sin(2.5 * x),
}
CHANCES = (0.5, 0.125, 0.125, 0.125, 0.125)


def sample(steps: int, seed: int, links: int = LINKS) -> tuple[np.ndarray, set[Link]]:
    """(steps, SERIES), each with a memory of its own; and the true links. A network that is unstable is drawn again."""
    rng = np.random.default_rng(seed)
    while True:
        pairs = rng.permutation([(a, b) for a in range(SERIES) for b in range(SERIES) if a != b])[:links]
        truth = [(int(a), int(b), int(rng.integers(1, LAGS + 1))) for a, b in pairs]
        shapes, memory = rng.choice(list(SHAPES), links, p=CHANCES), rng.uniform(0.2, 0.8, SERIES)
        strengths = rng.uniform(0.15, 0.4, links) * rng.choice([-1, 1], links)
        values = rng.normal(size=(steps + 200, SERIES))
        for now in range(LAGS, len(values)):
            values[now] += memory * values[now - 1]
            for (source, target, lag), shape, strength in zip(truth, shapes, strengths, strict=True):
                values[now, target] += strength * SHAPES[shape](values[now - lag, source])
        if np.abs(values).max() < 30:
            return values[200:], set(truth)


def by_mine(values: np.ndarray, overrides: Sequence[str]) -> set[Link]:
    table = mine.network(pd.DataFrame(values).add_prefix("s"), lags=range(1, LAGS + 1), overrides=overrides).table
    return {(int(a[1:]), int(b[1:]), lag) for a, b, lag in table[["source", "target", "lag"]].to_numpy()}


def by_pcmci(values: np.ndarray, test: str) -> set[Link]:
    """With its defaults, and Benjamini and Hochberg's correction at 5%."""
    # Its own search for a block length fails on NumPy 2.4.
    options = {"workers": 1, "seed": 0, "sig_blocklength": 1} if test == "CMIknn" else {}
    method = peer("tigramite.pcmci").PCMCI(
        peer("tigramite.data_processing").DataFrame(values),
        getattr(peer(f"tigramite.independence_tests.{test.lower()}"), test)(**options),
    )
    found = method.run_pcmci(tau_min=1, tau_max=LAGS, fdr_method="fdr_bh")["p_matrix"] < 0.05
    return {(a, b, lag) for a, b, lag in np.argwhere(found).tolist() if a != b and lag}


def _within(seconds: float, find: Callable[[], set[Link]]) -> set[Link] | None:
    """None if it was cut off after so much CPU time."""

    def cut_off(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, cut_off)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return find()
    except TimeoutError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run(overrides: Sequence[str], steps: int, seeds: range, peers: Sequence[str], limit: float) -> None:
    methods = {"mine": partial(by_mine, overrides=overrides)} | {
        f"PCMCI, {test}": partial(by_pcmci, test=test) for test in peers
    }
    if peers:
        peer("tigramite.pcmci")  # installing it is not timed
    rows = []
    for seed in seeds:
        values, truth = sample(steps, seed)
        for name, method in methods.items():
            started = time.process_time()
            with threadpool_limits(1):
                found = _within(limit * (name != "mine"), partial(method, values))
            row = {"method": name, "CPU seconds": time.process_time() - started, "cut off": found is None}
            if found is not None:
                row |= {"F1": 2 * len(found & truth) / (len(found) + len(truth))}
                row |= {"links": len(found), "false links": len(found - truth)}
            print(seed, row, flush=True)
            rows.append(row)
    print(f"\nMeans over {len(seeds)} networks of {SERIES} series, {LAGS} lags, {LINKS} links and {steps:,} steps:")
    print(pd.DataFrame(rows).groupby("method", sort=False).mean().round(2).to_string())
