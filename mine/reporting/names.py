"""What to call x, y and `given`, in a title or in the name of a run."""

import re
from collections.abc import Iterable, Sequence

from mine.data.variables import Pairs, Table, Texts, Variable

LONGEST = 40  # characters; a name must fit a cell of the table of runs


def shortened(name: str) -> str:
    """Keeps both ends, since paths and the names of layers differ at the end."""
    name = " ".join(name.split())
    return name if len(name) <= LONGEST else f"{name[: LONGEST // 2]}…{name[1 - LONGEST // 2 :]}"


def short_names(names: Iterable[str]) -> str:
    """As many names as fit, and a count of the others."""
    names = list(dict.fromkeys(names))
    count = max(1, sum(len(", ".join(names[:end])) <= LONGEST for end in range(1, LONGEST)))
    return shortened(", ".join(names[:count])) + f" +{len(names) - count:,}" * (count < len(names))


def array_of(name: str) -> str:
    """The column `embedding`, for its element `embedding[3]`."""
    return re.sub(r"(?<=.)\[\d+\]$", "", name)


def side_name(variable: Variable, side: str, read_from: Sequence[str] = ()) -> str:
    """The columns that are used. Images and sequences go by those that they were `read_from`."""
    if isinstance(variable, Texts):
        return shortened(variable.name)
    if not isinstance(variable, Table):
        return short_names(read_from) or side
    used = variable.numeric_names + variable.categorical_names
    columns = variable.input_names or used
    if columns == tuple(f"{side}{at}" for at in range(len(columns))):  # the input named none
        return side
    stems = {*used, *map(array_of, used), *(name.rpartition(".")[0] for name in used)}  # a date is used in parts
    return short_names(map(array_of, [name for name in columns if name in stems] or columns))


def side_names(pairs: Pairs) -> dict[str, str]:
    return {side: side_name(variable, side) for side, variable in pairs.sides.items()}
