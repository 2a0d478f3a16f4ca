"""What bounds an estimator's time and memory, whatever the size of the data."""

import math

import numpy as np

from mine.data.variables import Variable, store_of

FIT_ROWS, FIT_VALUES = 30_000, 2**24  # of a fit that is not made in batches
CHOICE_ROWS = 4096  # that make a choice. More would cost time and decide nothing
NARROW = 64  # columns of a side that can be modelled as a whole
CHUNK_VALUES = {"cpu": 2**18, "cuda": 2**24}  # handled at a time: a CPU's cache holds few, and a GPU idles on few


def row_values(variable: Variable) -> int:
    return max(1, math.prod(store_of(variable).shape[1:]))


def sample(rows: np.ndarray, *sides: Variable) -> np.ndarray:
    """As many of these shuffled rows as a closed-form fit of these sides needs."""
    return rows[: min(FIT_ROWS, max(256, FIT_VALUES // max(map(row_values, sides))))]


def rows_at_once(values_a_row: int, device: str = "cpu") -> int:
    """Wide tables need some rows to repay each call's cost, but very long rows do not."""
    values = CHUNK_VALUES[device]
    return max(1, values // values_a_row, min(32, 8 * values // values_a_row))
