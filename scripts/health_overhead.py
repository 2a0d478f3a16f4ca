"""What the health checks cost, as a share of a default `mine.estimate`. Exits 1 if it is over 5%.

    OMP_NUM_THREADS=1 python scripts/health_overhead.py [--pairs 15] [override ...]

It measures CPU time in two ways. Runs with the checks on and off, in turns, see every cost but are
as noisy as the machine. A stopwatch round the callback's hooks is steady, but misses what the
checks cost other code, such as a colder cache.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
from scipy import stats

import mine
from mine.config.compose import compose
from mine.health.codes import CODES

BUDGET = 0.05
ALL_OFF = [f"health.{code}=off" for code in CODES]


@contextmanager
def stopwatch_on_hooks() -> Iterator[list[float]]:
    """Yields a list that receives the duration of each call to one of GradientHealth's hooks."""
    durations: list[float] = []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            start = time.process_time()
            hook(*args, **kwargs)
            durations.append(time.process_time() - start)

        return call

    with ExitStack() as stack:
        for name, hook in vars(mine.GradientHealth).items():
            if name.startswith("on_"):
                stack.enter_context(mock.patch.object(mine.GradientHealth, name, timed(hook)))
        yield durations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=15, help="runs with the checks on, and as many with them off")
    parser.add_argument("overrides", nargs="*", help="as for train.py, such as precision=fp16")
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("--pairs must be at least 2")
    data = compose([]).data
    assert data.source == "task"
    x, y = mine.tasks.get(data.name).sample(data.rows)

    def run(overrides: list[str]) -> tuple[float, mine.Result]:
        start = time.process_time()
        result = mine.estimate(x, y, overrides=[*options.overrides, *overrides])
        return time.process_time() - start, result

    run(["training.max_steps=50"])  # imports and first calls are no cost of the checks
    with stopwatch_on_hooks() as durations:
        seconds, watched = run([])
    in_hooks, steps = sum(durations), watched.health["steps"]
    print(f"{data.name}, {data.rows} rows, {steps} steps, {seconds:.2f} s")
    print(f"in the hooks:   {in_hooks / seconds:.1%} of the run, {1e6 * in_hooks / steps:.0f} µs a step")

    shares = []
    for pair in range(options.pairs):
        runs = {name: run(ALL_OFF if name == "off" else []) for name in ("on", "off")[:: 1 if pair % 2 else -1]}
        if runs["on"][1].mi != runs["off"][1].mi:
            raise SystemExit("The checks changed the estimate, so the runs cannot be compared.")
        shares.append(1 - runs["off"][0] / runs["on"][0])
    mean = statistics.mean(shares)
    margin = stats.t.ppf(0.975, len(shares) - 1) * np.std(shares, ddof=1) / np.sqrt(len(shares))
    print(f"on against off: {mean:.1%} ± {margin:.1%} (95%, {len(shares)} pairs)")
    return int(max(in_hooks / seconds, mean - margin) > BUDGET)


if __name__ == "__main__":
    raise SystemExit(main())
