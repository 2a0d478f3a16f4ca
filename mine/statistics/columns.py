"""Any variable as a plain matrix, for the tests that need no training."""

import math

import numpy as np
import torch
from scipy.stats import rankdata

from mine.data.stores import View, chunks
from mine.data.variables import Table, Variable, store_of
from mine.transforms import MAX_FEATURES, harmonics

MAX_VALUES = 2**24  # which leaves fewer columns of very many rows


def numbers_and_codes(variable: Variable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, D) float64 and (n, C) int64. Whole numbers count as numbers. Of very wide rows, evenly spaced values."""
    store = store_of(variable)
    width = math.prod(store.shape[1:])
    kept = np.linspace(0, width - 1, min(width, _most_columns(len(rows)))).round().astype(np.int64)
    blocks = [block.reshape(len(block), width)[:, kept] for _, block in chunks(View(store, rows))]
    numbers = np.nan_to_num(np.concatenate(blocks).astype(np.float64))
    codes = variable.codes[rows] if isinstance(variable, Table) else np.empty((len(rows), 0), np.int64)
    if isinstance(variable, Table) and variable.ordered:
        return np.array(variable.categories[0], np.float64)[codes], codes[:, :0]
    return numbers, codes


def common_classes(codes: np.ndarray) -> np.ndarray:
    """(n, C) -> (n, classes): 1 where a row is of that class. Of very many classes, the commonest."""
    most = _most_columns(codes.size)
    common = [
        np.argsort(-np.bincount(column), kind="stable")[: min(len(np.unique(column)), most)] for column in codes.T
    ]
    parts = [column[:, None] == classes for column, classes in zip(codes.T, common, strict=True)]
    return np.hstack([np.empty((len(codes), 0)), *parts])


def _most_columns(rows: int) -> int:
    return int(np.clip(MAX_VALUES // max(1, rows), 16, MAX_FEATURES))


def standardised(columns: np.ndarray) -> np.ndarray:
    """Mean 0 and variance 1, or all 0."""
    columns = columns / np.maximum(np.abs(columns).max(0), np.finfo(np.float64).tiny)  # squares must not overflow
    centred = columns - columns.mean(0)
    spread = centred.std(0)
    return centred / np.where(spread > 1e-14, spread, np.inf)


def ranks(columns: np.ndarray) -> np.ndarray:
    """In (0, 1), and equal for equal values."""
    return (rankdata(columns, axis=0) - 0.5) / len(columns) if columns.size else columns


def waves(ranked: np.ndarray, orders: range) -> np.ndarray:
    """The harmonics of all columns, for one order after another."""
    return harmonics(torch.from_numpy(ranked)[:, None], torch.tensor(orders)[:, None].double()).flatten(1).numpy()


def leading(columns: np.ndarray, count: int) -> np.ndarray:
    """The columns, centred, or if there are more than `count`, that many principal components."""
    centred = columns - columns.mean(0)
    if columns.shape[1] <= count:
        return centred
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, : -count - 1 : -1]
