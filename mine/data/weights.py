"""Row weights. Each row is copied in proportion to its weight, so no estimator needs to know of them.

A row's copies are one unit. That keeps them in one fold, and makes the clustered standard error a weighted mean's.
"""

from dataclasses import replace

import numpy as np

from mine.data.gaps import pairs_at
from mine.data.sources import Selection
from mine.data.tables import scalar_names, to_table
from mine.data.variables import Pairs, Table, effective_count
from mine.errors import InputError
from mine.io.limits import MIN_ROWS

LIGHTEST = 0.02  # the share of the rows that may be too light for a copy
MAX_COPIES = 2**15  # in all, unless that is under two a row


def read_weights(selection: Selection, missing: tuple[str, ...] | None) -> np.ndarray:
    """(N,) float32, of which the largest is 1."""
    columns = selection.columns()
    if len(columns) != 1 or len(names := scalar_names(column := columns[0])) != 1:
        raise InputError("The weights must be one number a row. Pass a single column.")
    table = to_table(columns, (), names, missing)
    if table.numeric.shape[1] != 1 or table.date_names:
        raise InputError(f"The weights must be real numbers, and {column} holds none. Pass another column.")
    weights = table.numeric[:][:, 0].astype(np.float64)
    for fault, found in {"missing": np.isnan(weights), "infinite": np.isinf(weights), "negative": weights < 0}.items():
        if found.any():
            raise InputError(
                f"A weight is {fault} in {column}, first at {column.place(int(found.argmax()))}. Weights must be "
                "finite and at least 0. Correct it, or set it to 0 to leave the row out."
            )
    if not weights.any():
        raise InputError(f"All weights in {column} are 0, which leaves no rows. Pass other weights, or none.")
    return (weights / weights.max()).astype(np.float32)


def with_weights(pairs: Pairs, weights: np.ndarray) -> Pairs:
    """`weights` (N,) are above 0. Equal ones are as none."""
    if weights.min() == weights.max():
        return pairs
    if (worth := effective_count(weights)) < MIN_ROWS:
        raise InputError(
            f"The weights are so uneven that the {len(pairs):,} rows are worth {worth}, and an estimate needs at "
            f"least {MIN_ROWS}. Trim the largest weights, or use more rows."
        )
    by_source_row = np.zeros(pairs.source_rows.max() + 1)
    by_source_row[pairs.source_rows] = weights
    return replace(pairs, source_weights=by_source_row)


def resampled(pairs: Pairs, seed: int) -> Pairs:
    """Rows of equal weight that stand for the weighted population. Call it once."""
    if pairs.source_weights is None:
        return pairs
    copies = _copies(pairs, pairs.weights, np.random.default_rng(seed))
    rows = np.repeat(np.arange(len(pairs)), copies)
    copied = pairs_at(pairs, rows)
    if pairs.groups is None and pairs.time_gap is not None:  # copies lie side by side, and stretch the series
        spans = np.convolve(copies, np.ones(pairs.time_gap + 1), "valid")
        return replace(copied, time_gap=min(round(np.average(spans, weights=spans)), len(rows) // 20))
    return replace(copied, groups=np.unique_inverse(rows).inverse_indices) if copied.groups is None else copied


def _copies(pairs: Pairs, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N,), by systematic sampling. Rows of the same classes come together, so each class gets its exact share."""
    total = min(weights.sum() / np.quantile(weights, LIGHTEST), max(MAX_COPIES, 2 * len(weights)))
    classes = [codes for side in pairs.sides.values() if isinstance(side, Table) for codes in side.codes.T]
    order = np.lexsort([rng.random(len(weights)), *classes, *pairs.labels])
    ends = np.floor(weights[order].cumsum() * (total / weights.sum()) + rng.random()).astype(np.int64)
    return np.diff(ends, prepend=0)[order.argsort()]
