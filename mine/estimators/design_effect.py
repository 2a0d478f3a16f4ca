"""How many rows of one group, or of one stretch of time, are worth one independent row.

For the correlation of two columns it is 1 + (m - 1) rₓ rᵧ (after Kish), where m is the size of a row's unit on average
and r a column's correlation between rows of one unit. Each side is judged by its most dependent column.
"""

import numpy as np
import torch

from mine.estimators.columns import Columns


def with_design_effect(x: Columns, y: Columns, units: np.ndarray) -> tuple[Columns, Columns]:
    """`units`, (N,), is each row's group or stretch."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    pairs = int(sizes @ (sizes - 1))
    if not pairs:
        return x, y

    def within_unit(columns: Columns) -> float:
        values = torch.cat([columns.normal, *columns.indicators], 1)
        values = (values - values.mean(0)) / values.std(0, correction=0).clamp(min=1e-6)
        sums = torch.zeros(len(sizes), values.shape[1]).index_add_(0, torch.from_numpy(unit), values)
        return float(((sums.square().sum(0) - values.square().sum(0)) / pairs).max().clamp(0, 1))

    effect = 1 + pairs / len(unit) * within_unit(x) * within_unit(y)
    return x._replace(design_effect=effect), y._replace(design_effect=effect)
