"""Random questions whose answer is known. A question's number decides all of it, so the supply is endless.

Each is a link with a known MI, behind changes that keep the MI: noise columns, mixing, warps, units, codes, the order
and repetition of rows, a confounder, a series' own memory. One in four has no link.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter
from scipy.special import entr, logsumexp, ndtr

Array = np.ndarray
Rng = np.random.Generator
T = TypeVar("T")
Normals = Callable[[int], Array]  # columns -> (rows, columns) of standard normals, perhaps correlated down the rows
DRAWS = 400_000  # behind a truth that has no closed form


class Linked(NamedTuple):
    """Sides of whole numbers are categories."""

    x: Array
    y: Array
    truth: float


Link = Callable[[Rng, Normals], Linked]


@dataclass(frozen=True)
class Question:
    name: str
    x: Any
    y: Any
    truth: float
    options: dict[str, Any] = field(default_factory=dict)
    lag: int | None = None  # for transfer entropy


def gaussian(rng: Rng, normals: Normals) -> Linked:
    columns, truth = _pick(rng, [1, 1, 2, 4]), _pick(rng, [0.1, 0.2, 0.5, 1.0, 2.0])
    rho, x = np.sqrt(1 - np.exp(-2 * truth / columns)), normals(columns)
    return Linked(x, rho * x + np.sqrt(1 - rho**2) * normals(columns), truth)


def curve(rng: Rng, normals: Normals) -> Linked:
    rate, noise, x = rng.uniform(1, 3), _pick(rng, [0.1, 0.3, 0.6]), normals(1)
    shapes: list[Callable[[Array], Array]] = [lambda u: np.sin(rate * u), np.abs, np.sign, np.round, lambda u: u**2 / 2]
    shape, (u, e) = _pick(rng, shapes), rng.normal(size=(2, DRAWS))
    return Linked(x, shape(x) + noise * normals(1), _additive(shape(u), noise * e))


def product(rng: Rng, normals: Normals) -> Linked:
    x, noise, (a, b, e) = normals(2), _pick(rng, [0.3, 0.7]), rng.normal(size=(3, DRAWS))
    return Linked(x, x[:, :1] * x[:, 1:] + noise * normals(1), _additive(a * b, noise * e))


def volatility(rng: Rng, normals: Normals) -> Linked:
    x, rate, (u, e) = normals(1), rng.uniform(0.5, 1.2), rng.normal(size=(2, DRAWS))
    return Linked(x, np.exp(rate * x) * normals(1), _additive(rate * u, np.log(np.abs(e))))


def edge(rng: Rng, normals: Normals) -> Linked:
    x, noise, (u, e) = normals(1), _pick(rng, [1.0, 3.0]), rng.normal(size=(2, DRAWS))
    return Linked(x, x + noise * ndtr(normals(1)), _additive(u, noise * ndtr(e)))


def counts(rng: Rng, normals: Normals) -> Linked:
    x, slope = normals(1), rng.uniform(0.4, 1)
    chances = stats.poisson.pmf(np.arange(400), np.exp(1 + slope * stats.norm.ppf(np.linspace(0, 1, 2002)[1:-1, None])))
    truth = entr(chances.mean(0)).sum() - entr(chances).sum(1).mean()
    return Linked(x, stats.poisson.ppf(ndtr(normals(1)), np.exp(1 + slope * x)), truth)


def class_means(rng: Rng, normals: Normals) -> Linked:
    count, columns = _pick(rng, [2, 3, 8]), _pick(rng, [1, 3, 6])
    means = rng.normal(size=(count, columns)) * 2 / np.sqrt(columns)
    labels, y = rng.integers(count, size=DRAWS), _classes(normals(1), count)
    draws = means[labels] + rng.normal(size=(DRAWS, columns))
    return Linked(means[y[:, 0]] + normals(columns), y, _of_label(draws @ means.T - (means**2).sum(1) / 2, labels))


def class_spread(rng: Rng, normals: Normals) -> Linked:
    columns, scales = _pick(rng, [1, 2, 4]), np.array([1, rng.uniform(2, 4)])
    labels, y = rng.integers(2, size=DRAWS), _classes(normals(1), 2)
    squares = (scales[labels] ** 2 * rng.chisquare(columns, DRAWS))[:, None]
    return Linked(
        scales[y] * normals(columns), y, _of_label(-squares / scales**2 / 2 - columns * np.log(scales), labels)
    )


def parity(rng: Rng, normals: Normals) -> Linked:
    x, flip = normals(2), _pick(rng, [0.05, 0.2])
    y = (x[:, :1] * x[:, 1:] > 0) ^ (ndtr(normals(1)) < flip)
    return Linked(x, y.astype(int), np.log(2) - stats.bernoulli.entropy(flip))


def symbols(rng: Rng, normals: Normals) -> Linked:
    count, columns, keep = _pick(rng, [2, 5, 12]), _pick(rng, [1, 1, 3, 6]), _pick(rng, [0.4, 0.7])
    x, other = _classes(normals(columns), count), (1 - keep) / count
    y = np.where(ndtr(normals(columns)) < keep, x, _classes(normals(columns), count))
    return Linked(x, y, columns * (np.log(count) - entr(keep + other) - (count - 1) * entr(other)))


NUMERIC: list[Link] = [gaussian, curve, product, volatility, edge]
LABELLED: list[Link] = [class_means, class_spread, parity]


def plain(number: int) -> Question:
    rng, notes = np.random.default_rng([10, number]), list[str]()
    rows = _pick(rng, [200, 500, 1500, 4000])
    order = _pick(rng, ["", "", "", "sorted", "sorted and numbered", "copies", "series", "untold series"])
    x, y, truth = _linked(rng, [*NUMERIC, *LABELLED, counts, symbols], rows, 0.8 * ("series" in order), notes)
    kept: Array = np.argsort(y[:, 0], kind="stable") if "sorted" in order else np.arange(rows)
    if order == "copies" and x.dtype.kind != "i":  # copies of categories cannot be told from dependence
        kept = rng.integers(rows, size=rows)
    a, b = (_disguised(rng, side, notes, side is x).iloc[kept].reset_index(drop=True) for side in (x, y))
    if "numbered" in order:
        a["row"] = np.arange(rows)
    return Question(" ".join([*notes, order]), a, b, truth, {"time": True} if order == "series" else {})


def conditional(number: int) -> Question:
    """Each numeric side is moved by a function of `given`, invertibly, which keeps the conditional MI."""
    rng, notes = np.random.default_rng([11, number]), list[str]()
    rows, kind = _pick(rng, [400, 1200, 3000]), _pick(rng, ["numbers", "numbers", "label", "subjects", "season"])
    x, y, truth = _linked(rng, NUMERIC + LABELLED, rows, 0.6 * (kind == "season"), notes)
    shift, options = _confounder(rng, kind, rows)
    moves: dict[str, Callable[[Array, Array], Array]] = {
        "shifted": lambda side, by: side + by,
        "spread": lambda side, by: side * np.exp(np.tanh(by)) + by,
        "warped": lambda side, by: np.exp((side + by) / 3),
        "bent": lambda side, by: np.sinh((side + by) / 3),
    }
    move = _pick(rng, ["shifted", *moves])
    x, y = (
        side if side.dtype.kind == "i" else moves[move](side, rng.uniform(1, 3) * shift[:, None]) for side in (x, y)
    )
    return Question(" ".join([*notes, move, "by", kind]), x, y, truth, options)


def transfer(number: int) -> Question:
    """x has no memory and enters y's next step alone. With no link, y may drive x instead."""
    rng, notes = np.random.default_rng([12, number]), list[str]()
    rows, lag = _pick(rng, [600, 2000, 4000]), _pick(rng, [1, 2, 4])
    x, steps, truth = _linked(rng, [gaussian, curve, edge], rows + lag, 0.0, notes)
    truth, x, steps = truth / x.shape[1], x[lag:, 0], steps[:-lag, 0]
    memories = {
        "short": [0.7],
        "ringing": [1.5, -0.8],
        "long": [0.2, 0, 0, 0, 0, 0.7],
        "drifting": [1.0],
        "daily": [0.5],
    }
    memory = _pick(rng, list(memories))
    y = lfilter([1], [1, *(-np.array(memories[memory]))], steps + 0.5 * (memory == "drifting"))
    if truth == 0:
        x, memory = x + np.r_[0, 0, y[:-2]], f"{memory}, y drives x"
    cycle = 2 * np.sin(2 * np.pi * np.arange(rows) / 24) * memory.startswith("daily")
    return Question(" ".join([*notes, memory]), x + cycle, y + cycle, truth, lag=lag)


def _pick(rng: Rng, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def _additive(signal: Array, noise: Array) -> float:
    """h(signal + noise) - h(noise), from draws of both."""

    def entropy(draws: Array) -> float:
        density, edges = np.histogram(draws, 2000, density=True)
        return float(entr(density).sum() * (edges[1] - edges[0]))

    return entropy(signal + noise) - entropy(noise)


def _of_label(log_likelihoods: Array, labels: Array) -> float:
    """The MI of equally likely classes, from (draws, classes) log-likelihoods."""
    true = log_likelihoods[np.arange(len(labels)), labels]
    return float((true - logsumexp(log_likelihoods, 1)).mean() + np.log(log_likelihoods.shape[1]))


def _classes(normals: Array, count: int) -> Array:
    return np.minimum(ndtr(normals) * count, count - 1).astype(int)


def _linked(rng: Rng, links: list[Link], rows: int, memory: float, notes: list[str]) -> Linked:
    def normals(columns: int) -> Array:
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(rows + 200, columns)), axis=0)[200:]

    link, seed, are_apart = _pick(rng, links), rng.integers(2**32), rng.random() < 0.25
    found = link(np.random.default_rng(seed), normals)
    notes += [f"{rows} rows", link.__name__ + " apart" * are_apart]
    return Linked(found.x, link(np.random.default_rng(seed), normals).y, 0.0) if are_apart else found


def _disguised(rng: Rng, side: Array, notes: list[str], widens: bool) -> pd.DataFrame:
    """An invertible map of the side, perhaps together with independent noise or with a repeated column."""
    if side.dtype.kind == "i":
        codes, as_text = rng.permutation(100)[side], rng.random() < 0.5
        notes.append("text" if as_text else "codes")
        return pd.DataFrame(np.char.add("c", codes.astype(str)) if as_text else codes)
    if widens and (extra := _pick(rng, [0, 0, 3, 12])):
        side = np.hstack([side, rng.normal(size=(len(side), extra))])
        notes.append(f"+{extra}")
    if (width := side.shape[1]) > 1 and (faintest := _pick(rng, [0, 1, 0.01])):
        side = side * np.geomspace(faintest, 1, width) @ np.linalg.qr(rng.normal(size=(width, width)))[0]
        notes.append(f"mixed({faintest})")
    elif rng.random() < 0.5:
        side = _pick(rng, [np.exp, np.sinh, np.cbrt])(side / side.std(0))
        notes.append("warped")
    if rng.random() < 0.1:
        side = np.hstack([side, 1.8 * side[:, :1] + 32])
        notes.append("twice")
    return pd.DataFrame(side * _pick(rng, [1, 1e-3, 250]) + _pick(rng, [0, 0, 10]))


def _confounder(rng: Rng, kind: str, rows: int) -> tuple[Array, dict[str, Any]]:
    """What moves the sides, (rows,), and the keywords that tell of it."""
    if kind == "numbers":
        z = rng.uniform(-2, 2, (rows, _pick(rng, [1, 2, 4])))
        shifts = [z.sum(1), np.sin(2 * z[:, 0]) + z[:, -1] ** 2 / 2, z[:, 0] * z[:, -1], np.sign(z[:, 0] - 0.5)]
        return _pick(rng, shifts), {"given": z}
    if kind == "season":
        dates = pd.Series(pd.date_range("2010-01-01", periods=rows))
        return np.cos(2 * np.pi * np.arange(rows) / 365.25) + np.arange(rows) / rows, {"given": dates, "time": True}
    code = np.arange(rows) // _pick(rng, [10, 40]) if kind == "subjects" else rng.integers(6, size=rows)
    groups = {"groups": code} if kind == "subjects" else {}
    return rng.normal(size=rows)[code], {"given": np.char.add("s", code.astype(str)), **groups}
