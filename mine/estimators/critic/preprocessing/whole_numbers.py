"""Categories that are whole numbers may be ages or counts, whose order matters, or codes, whose order does not."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mine.data.variables import Table

PLENTY = 200  # rows a class, beyond which learning each class apart costs next to nothing
_WHOLE = re.compile(r"-?\d{1,15}")


def whole_columns(table: Table) -> tuple[int, ...]:
    """The categorical columns whose order is worth a try. Two classes have no order to keep."""
    return tuple(
        at
        for at, names in enumerate(table.categories)
        if len(names) > max(2, len(table) / PLENTY) and all(map(_WHOLE.fullmatch, names))
    )


def values_of(table: Table, columns: Sequence[int]) -> Tensor | None:
    """(columns, most classes): the number that each code of these categorical `columns` stands for."""
    if not columns or table.ordered:  # a lone label that was read from numbers has its codes among the numbers already
        return None
    values = [torch.tensor(list(map(int, table.categories[at])), dtype=torch.float64) for at in columns]
    return pad_sequence(values, batch_first=True)
