"""The estimators under test, by name, and one timed estimate on one thread."""

import contextlib
import io
import shlex
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import digamma
from threadpoolctl import threadpool_limits

import mine
from mine.errors import GradientHealthError
from scripts.bench.peers import peer
from scripts.bench.stages import without

# Any other name is a line of overrides for mine, among which without=STAGE leaves out one of `stages.STAGES`.
DEFAULT, TORCH_MIST, KSG = "default", "torch-mist", "ksg"
TEXTBOOK = "experiment=textbook"
BEST = ("best", "best_low", "best_high")


def label(overrides: Sequence[str]) -> str:
    return shlex.join(overrides) or DEFAULT


def measure(estimator: str, x: np.ndarray, y: np.ndarray, seed: int) -> dict[str, Any]:
    """The estimate and its CPU seconds; for mine also the interval, the p-value and the warnings."""
    warm_up(estimator)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        start = time.process_time()
        fields = _estimate(estimator, x, y, seed)
        return {**fields, "seconds": time.process_time() - start}


@cache
def warm_up(estimator: str) -> None:
    """Charge no task for imports, and refuse a bad override before anything long has run."""
    x, y = mine.tasks.gaussian(1, 0.5).sample(200)
    if estimator == TORCH_MIST:
        torch_mist(x, y, seed=0, max_iterations=5)
    else:
        _estimate(estimator, x, y, seed=0)


def _estimate(estimator: str, x: np.ndarray, y: np.ndarray, seed: int) -> dict[str, Any]:
    if estimator == TORCH_MIST:
        return {"estimate": torch_mist(as_matrix(x), as_matrix(y), seed)}
    if estimator == KSG:
        return {"estimate": ksg(as_matrix(x), as_matrix(y))}
    try:
        with stages_left_out([] if estimator == DEFAULT else shlex.split(estimator)) as overrides:
            result = mine.estimate(x, y, seed=seed, overrides=overrides, device="cpu")
    except GradientHealthError as error:
        return {"estimate": np.nan, "warnings": error.code}
    low, high = result.interval
    codes = " ".join(warning.code for warning in result.warnings)
    fields = {"estimate": result.mi, "low": low, "high": high, "p_value": result.p_value, "warnings": codes}
    best = (result.best_estimate, *result.best_interval) if result.best_interval else ()
    return fields | dict(zip(BEST, best, strict=False))


@contextlib.contextmanager
def stages_left_out(words: Sequence[str]) -> Iterator[list[str]]:
    """Gives the other words, which are overrides."""
    with contextlib.ExitStack() as stack:
        for word in words:
            if word.startswith("without="):
                stack.enter_context(without(word.removeprefix("without=")))
        yield [word for word in words if not word.startswith("without=")]


def as_matrix(values: np.ndarray) -> np.ndarray:
    """For the peers, which take only numbers: labels become one-hot, and images flat."""
    if values.ndim == 1:
        return (values[:, None] == np.unique(values)).astype(float)
    return values.reshape(len(values), -1).astype(float)


def ksg(x: np.ndarray, y: np.ndarray, neighbours: int = 3) -> float:
    """Kraskov, Stögbauer and Grassberger's first estimator: ψ(k) + ψ(N) - mean of ψ(nₓ + 1) + ψ(nᵧ + 1), in nats.

    nₓ counts the rows that are nearer in x than a row's k-th neighbour is in (x, y), by the maximum norm.
    """
    joint = np.hstack([x, y])
    radii = KDTree(joint).query(joint, [neighbours + 1], p=np.inf)[0][:, 0]
    inside = np.nextafter(radii, 0)
    counts = [KDTree(side).query_ball_point(side, inside, p=np.inf, return_length=True) for side in (x, y)]
    return float(digamma(neighbours) + digamma(len(x)) - digamma(counts).sum(axis=0).mean())  # counts hold the + 1


def torch_mist(x: np.ndarray, y: np.ndarray, seed: int, **options: Any) -> float:
    """torch-mist's MINE at its defaults, with the layer sizes that it needs to be told."""
    estimate_mi = peer("torch_mist").estimate_mi
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (it draws from the global generator)
    data = (x.astype(np.float32), y.astype(np.float32))
    with contextlib.redirect_stdout(io.StringIO()):
        return float(estimate_mi(data, "mine", hidden_dims=[64, 32], verbose=False, logger=False, **options))
