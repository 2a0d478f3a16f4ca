"""Count what a job asks of a GPU: launches, uploads, and waits for the device (syncs).

python -m tests.simulated_cuda scripts/count_launches.py [override ...]
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from typing import Any
from unittest import mock

import pandas as pd

import mine

KINDS = ("launches", "uploads", "syncs")


def count(overrides: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    """The counts from each step of the default task's first fit to the next, and those of the whole job."""
    counts = import_module("tests.simulated_cuda").COUNTS
    step, marks = mine.MINE.training_step, []

    def read() -> pd.Series:
        return pd.Series({kind: getattr(counts, kind) for kind in KINDS})

    def marked_step(module: Any, *arguments: Any) -> Any:
        marks.append((module, read()))
        return step(module, *arguments)

    x, y = mine.tasks.get("ring").sample(10_000, 0)
    before = read()
    with mock.patch.object(mine.MINE, "training_step", marked_step):
        mine.estimate(x, y, overrides=[*overrides, "accelerator=gpu"])
    first_fit = [mark for module, mark in marks if module is marks[0][0]]
    return pd.DataFrame([later - earlier for earlier, later in pairwise(first_fit)]), read() - before


if __name__ == "__main__":
    steps, job = count(sys.argv[1:])
    print(pd.DataFrame({"median step": steps.median(), "mean step": steps.mean(), "job": job}).round(1).to_string())
