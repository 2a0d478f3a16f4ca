"""False alarms and power of the conditional test, on eleven kinds of `given`.

Each kind makes x and y from `given` and from two noises, which are independent or share 0.1 nats. By default nothing
is trained, and the p-value is that of the residuals alone.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import mine
from mine.config.compose import compose
from mine.data.load import make_pairs
from mine.estimators.conditional.explain import explain
from scripts.bench import cmiknn
from scripts.bench.report import to_markdown

LEVEL = 0.05
LINK = 0.1  # nats


class Case(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    given: np.ndarray | pd.DataFrame
    groups: np.ndarray | None = None
    in_time: bool = False


Generator = np.random.Generator


def linear(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z = rng.normal(size=(len(a), 3))
    return Case(z.sum(1) + a, z[:, 0] - z[:, 1] + b, z)


def curved(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z = rng.uniform(-1, 1, (len(a), 4))
    level = np.sin(4 * z[:, 0]) * np.tanh(3 * z[:, 1]) + np.abs(z[:, 2])
    return Case(level + 0.2 * a, level + 0.3 * b, z)


def label(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    """Cutting y in two leaves less than the link."""
    case = curved(rng, a, b)
    return case._replace(y=case.y > 0.5)


def jump(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z = rng.normal(size=(len(a), 3))
    level = 2.0 * (z[:, 0] > 0.3) + (z[:, 1] > 0) * z[:, 2]
    return Case(level + 0.4 * a, level + 0.4 * b, z)


def mixed(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    site, age, dose = rng.integers(8, size=len(a)), rng.integers(18, 90, len(a)), rng.lognormal(size=len(a))
    level = rng.normal(size=8)[site] + (site % 2) * np.log(dose) + ((age - 50) / 25) ** 2
    given = pd.DataFrame({"site": np.char.add("s", site.astype(str)), "age": age, "dose": dose})
    return Case(np.exp(level + 0.5 * a), level + 0.5 * b, given)


def ten(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z = rng.normal(size=(len(a), 10))
    level = 2 * np.tanh(z.sum(1) / 2) + z[:, 0] * z[:, 1] + np.cos(z[:, 2] + z[:, 3])
    return Case(level + 0.7 * a, level + 0.7 * b, z)


def spread(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z = rng.normal(size=(len(a), 2))
    scale = np.exp(np.sin(2 * z[:, 0]))
    return Case(z[:, 1] + scale * a, z[:, 1] + scale * b, z)


def within_groups(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    subject = rng.integers(len(a) // 8, size=len(a))
    level = 2 * rng.normal(size=len(a))[subject]
    return Case(level + a, level + b, subject, subject)


def across_groups(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    subject = np.arange(len(a)) // 10
    z = rng.normal(size=len(a))[subject]
    return Case(z**2 + (a[subject] + a[::-1]) / 2**0.5, z**2 + (b[subject] + b[::-1]) / 2**0.5, z, subject)


def season(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    day = np.arange(len(a))
    level = 2 * np.sin(day / rng.uniform(10, 60)) + (day % 7 > 4) + 2 * day / len(a)
    return Case(level + 0.5 * a, level + 0.5 * b, day / 365, in_time=True)


def autocorrelated(rng: Generator, a: np.ndarray, b: np.ndarray) -> Case:
    z, a, b = lfilter([0.6], [1, -0.8], [rng.normal(size=len(a)), a, b])
    return Case(np.sin(2 * z) + a / 2, np.sin(2 * z) + b / 2, z, in_time=True)


Kind = Callable[[Generator, np.ndarray, np.ndarray], Case]
KINDS = [linear, curved, label, jump, mixed, ten, spread, within_groups, across_groups, season, autocorrelated]


def draw(kind: Kind, rows: int, nats: float, seed: int) -> Case:
    rng, kept = np.random.default_rng(seed), np.exp(-nats)
    a, b = rng.normal(size=(2, rows))
    return kind(rng, a, np.sqrt(1 - kept**2) * a + kept * b)


def measure(case: Case, overrides: Sequence[str], train: bool) -> tuple[float, bool, float]:
    """The p-value, whether `given` was said to be poorly modelled, and the estimate."""
    overrides = [*overrides, f"data.time={case.in_time}"]
    if train:
        result = mine.estimate(*case[:4], overrides=overrides)
        return result.p_value, any(notice.code == "given_poorly_modelled" for notice in result.warnings), result.mi
    pairs = make_pairs(*case[:4], compose(overrides).data)
    test = explain(pairs, seed=0)
    return test.p_value, bool(test.warnings), np.nan


def run(
    overrides: Sequence[str], sizes: list[int], runs: int, linked_runs: int, peer_runs: int, train: bool, seed: int
) -> None:
    """The peer gets the first `peer_runs` draws, with no link and with one."""
    lines = []
    for rows, kind in product(sizes, KINDS):
        null, real = (
            [draw(kind, rows, nats, seed * 10**6 + at) for at in range(count)]
            for nats, count in ((0.0, runs), (LINK, linked_runs))
        )
        unlinked, linked = (np.array([measure(case, overrides, train) for case in cases]) for cases in (null, real))
        shares = {"False alarms": unlinked[:, 0] < LEVEL, "Warned": unlinked[:, 1], "Power": linked[:, 0] < LEVEL}
        for name, cases in {"CMIknn's false alarms": null, "Its power": real}.items() if peer_runs else ():
            shares[name] = np.array([cmiknn.p_value(*case[:3], seed) <= LEVEL for case in cases[:peer_runs]])
        shares |= {"Estimate of 0": unlinked[:, 2], f"Estimate of {LINK}": linked[:, 2]} if train else {}
        lines.append({"Kind": kind.__name__, "Rows": rows} | {name: share.mean() for name, share in shares.items()})
    table = pd.DataFrame(lines)
    means = table.drop(columns="Kind").groupby("Rows", as_index=False).mean().assign(Kind="all")
    print(to_markdown(pd.concat([table, means])))
