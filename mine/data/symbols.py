"""Rows that may be sequences of symbols, such as tokens, bases or states."""

import math
import zlib

import numpy as np

from mine.data.stores import first_rows
from mine.data.variables import Sequences, Table, Variable, store_of
from mine.errors import Notice

PADDING = np.iinfo(np.int32).min
MIN_LENGTH = 8  # columns of a table. Fewer are a record's fields
MANY = 256  # distinct values
LOOKED_AT = 2**17  # values


def holds_symbols(variable: Variable) -> bool:
    """Whole numbers in one channel, or one-hot channels; or a table of only whole numbers, or of only categories."""
    if isinstance(variable, Table):
        widths = len(variable.numeric_names), len(variable.categories)
        if min(widths) or max(widths) < MIN_LENGTH:
            return False
    elif not isinstance(variable, Sequences):
        return False
    values = np.nan_to_num(first_rows(store_of(variable), LOOKED_AT))
    if values.ndim == 3 and values.shape[1] > 1:
        return is_one_hot(values, 2)
    return not (values % 1).any() and np.abs(values).max(initial=0) < -float(PADDING)


def is_one_hot(rows: np.ndarray, axis: int) -> bool:
    """Of (n, A, B), whose steps run along `axis`."""
    return bool(((rows == 0) | (rows == 1)).all() and rows.sum(3 - axis).max() == 1)


def symbols_of(variable: Variable, rows: np.ndarray) -> np.ndarray:
    """(n, L) int64 ids, which are `PADDING` after a row's end. Categories of one name are one symbol in any column."""
    if isinstance(variable, Table) and variable.categories:
        ids = [np.array([zlib.crc32(name.encode()) for name in names]) for names in variable.categories]
        return np.stack([by_code[codes] for by_code, codes in zip(ids, variable.codes[rows].T, strict=True)], 1)
    values = np.asarray(store_of(variable)[rows], np.float64)
    if values.ndim == 3:
        values = values[:, 0] if values.shape[1] == 1 else np.arange(1, values.shape[1] + 1) @ values
    return np.nan_to_num(values, nan=PADDING).clip(PADDING, -float(PADDING)).astype(np.int64)


def looks_like_ids(variable: Variable) -> bool:
    """Of a table's numbers, or of a lone channel. Counts and ratings have a histogram with one peak and a thin end.

    That of ids is jagged, or flat; or, if they are ranks by frequency, it has a long tail, alike at every position.
    """
    shape = store_of(variable).shape[1:]
    if math.prod(shape) != max(1, shape[-1]) or not holds_symbols(variable):
        return False
    values = first_rows(store_of(variable), LOOKED_AT).reshape(-1, shape[-1]).astype(float)
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(counts) > 2 and counts.max() > 2 * np.sort(counts)[-2]:  # perhaps padding
        values[values == distinct[counts.argmax()]], counts = np.nan, np.delete(counts, counts.argmax())
    if len(counts) <= 2:
        return False
    roots = np.sqrt(counts)  # whose noise is ½, whatever the count
    is_jagged = (np.diff(roots, prepend=0) - 2).clip(min=0).sum() > 1.5 * roots.max()
    is_flat = min(roots[0], roots[-1]) > 0.8 * roots.max() > 4
    logs = np.ma.masked_invalid(np.log1p(values.clip(min=0)))
    is_ranks = len(counts) > MANY and np.nanmean(values) > 3 * np.nanmedian(values) > 0
    return bool(is_jagged or is_flat or (is_ranks and logs.var(0).mean() > 0.8 * logs.var()))


def id_notices(variable: Variable, side: str) -> list[Notice]:
    if side == "given" or not (isinstance(variable, Table) and looks_like_ids(variable)):
        return []
    message = (
        f"The whole numbers in {side} look like ids, such as tokens. They were counted as symbols, but the network "
        f"ranks each column as a number. If each row is a sequence, set data.{side}_kind=sequences. If they are "
        "amounts, list the columns in data.numeric."
    )
    return [Notice("ids_as_numbers", message)]
