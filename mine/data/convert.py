"""Pairs from Python objects."""

from typing import Any

from mine.data.build import build_pairs, check_kind_names
from mine.data.objects import is_instance, source_of
from mine.data.settings import DataOptions
from mine.data.sources import Inputs, Selection
from mine.data.variables import Pairs
from mine.errors import InputError


def make_pairs(x: Any, y: Any, given: Any, groups: Any, settings: DataOptions) -> Pairs:
    """Clean rows from arrays, tensors, lists, pandas objects or dicts of columns."""
    return build_pairs(make_inputs(x, y, given, groups, settings), settings)


def make_inputs(x: Any, y: Any, given: Any, groups: Any, settings: DataOptions) -> Inputs:
    if isinstance(settings.time, str):
        raise InputError(f"data.time={settings.time} names a column of a file. Sort the rows, and use data.time=true.")
    optional = {role: values for role, values in {"given": given, "groups": groups}.items() if values is not None}
    objects = {"x": x, "y": y} | optional
    _check_indexes(objects)
    selections: dict[str, Any] = {role: whole(values, role) for role, values in objects.items()}
    inputs = Inputs(**selections)
    check_kind_names(inputs, settings)
    return inputs


def whole(values: Any, role: str) -> Selection:
    source = source_of(values, role)
    return Selection(role, source, source.names)


def _check_indexes(objects: dict[str, Any]) -> None:
    """pandas pairs rows by index and NumPy by position. Where they disagree, only the caller knows which is meant."""
    flat: dict[str, Any] = {}
    for role, values in objects.items():
        flat |= (
            {f"{role}[{key!r}]": item for key, item in values.items()} if isinstance(values, dict) else {role: values}
        )
    indexes = [
        (role, values.index)
        for role, values in flat.items()
        if is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "DataFrame")
    ]
    for role, index in indexes[1:]:
        first, reference = indexes[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise InputError(
                f"{first} and {role} have different pandas indexes, so it is unclear which rows belong together. "
                f"To pair them by index pass {role}.loc[{first}.index]; to pair them by position, {role}.to_numpy()."
            )
