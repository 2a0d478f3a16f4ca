"""Screens and matrices beside nearest-neighbour tools, in one run on one thread, and their false discoveries."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp, ndtri
from scipy.stats import norm
from sklearn.feature_selection import mutual_info_regression

import mine
from scripts.bench.peers import peer

Curve = Callable[[np.ndarray], Any]
LINKS: dict[str, tuple[Curve, Curve]] = {  # the mean and the spread of a column, given a standard normal
    "none": (np.zeros_like, np.ones_like),
    "faint": (lambda z: 0.25 * z, np.ones_like),
    "line": (lambda z: z, lambda z: np.full_like(z, 0.7)),
    "square": (np.square, np.ones_like),
    "wave": (lambda z: np.sin(3 * z), lambda z: np.full_like(z, 0.4)),
    "spread": (np.zeros_like, lambda z: np.exp(z / 2)),
    "step": (np.sign, lambda z: np.full_like(z, 0.6)),
}
GRID = ndtri((np.arange(400) + 0.5) / 400)


def draw(link: str, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mean, spread = LINKS[link]
    return mean(z) + spread(z) * rng.normal(size=len(z))


def truth(first: str, second: str | None = None) -> float:
    """Between two columns that follow one z, or between a column and z itself. Monte Carlo, over an exact grid of z."""
    rng = np.random.default_rng(0)
    z = ndtri((np.arange(40_000) + 0.5) / 40_000)

    def likelihoods(link: str, values: np.ndarray) -> np.ndarray:
        return norm.logpdf(values[:, None], *(curve(GRID) for curve in LINKS[link]))

    def marginal(of_grid: np.ndarray) -> np.ndarray:
        return logsumexp(of_grid, 1) - np.log(len(GRID))

    a = likelihoods(first, values := draw(first, z, rng))
    if second is None:
        return float(np.mean(norm.logpdf(values, *(curve(z) for curve in LINKS[first])) - marginal(a)))
    b = likelihoods(second, draw(second, z, rng))
    return float(np.mean(marginal(a + b) - marginal(a) - marginal(b)))


def beside(title: str, truths: np.ndarray, methods: dict[str, Callable[[], np.ndarray]]) -> None:
    for name, method in methods.items():
        started = time.process_time()
        error = np.abs(method() - truths).mean()
        print(f"| {title} | {name} | {time.process_time() - started:.1f} | {error:.4f} |", flush=True)


def screen(rng: np.random.Generator) -> None:
    """One column in five has a link."""
    links = [[*LINKS][1:][at // 5 % (len(LINKS) - 1)] if at % 5 == 0 else "none" for at in range(2000)]
    y, truths = rng.normal(size=800), {link: truth(link) for link in LINKS}
    x = np.column_stack([draw(link, y, rng) for link in links])
    methods = {"mine": lambda: mine.mutual_info(x, y), "scikit-learn": lambda: mutual_info_regression(x, y)}
    beside("Screen of 2,000 columns and 800 rows", np.array([truths[link] for link in links]), methods)


def matrix(rng: np.random.Generator, factors: int) -> None:
    """Each column follows one of the `factors`."""
    z, kinds = rng.normal(size=(factors, 2000)), ["line", "square", "wave"]
    columns = [(at % factors, kinds[at // factors % len(kinds)]) for at in range(40)]
    frame = pd.DataFrame(np.column_stack([draw(link, z[factor], rng) for factor, link in columns]))
    known, above = {(a, b): truth(a, b) for a in kinds for b in kinds}, np.triu_indices(len(columns), 1)
    truths = np.array([[known[a, b] * (i == j) for j, b in columns] for i, a in columns])[above]
    ennemi = peer("ennemi")
    methods = {
        "mine": lambda: mine.matrix(frame).square().to_numpy()[above],
        "ennemi": lambda: ennemi.pairwise_mi(frame, max_threads=1).to_numpy()[above],
    }
    beside(f"Matrix of 40 columns and 2,000 rows, {np.mean(truths > 0):.0%} linked", truths, methods)


def run(runs: int, seed: int) -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    mine.screen(rng.normal(size=(100, 2)), rng.normal(size=100))  # pays for the imports
    print("| Job | By | CPU seconds | Mean error, nats |", "| --- " * 4 + "|", sep="\n")
    screen(rng)
    for factors in (5, 1):
        matrix(rng, factors)
    tables = (mine.screen(rng.normal(size=(200, 20_000)), rng.normal(size=200)).table for _ in range(runs))
    found = sum(table["q_value"].min() < 0.05 for table in tables)
    print(f"\nOf 20,000 independent columns and 200 rows, {found} of {runs} runs made a discovery.")
