"""What a trained critic expects of new rows, and how to read them in the same way."""

from dataclasses import replace
from typing import Any

import numpy as np

from mine.data.columns import ColumnOptions, to_variable
from mine.data.convert import whole
from mine.data.cycles import with_cycles
from mine.data.gaps import find_gaps
from mine.data.stores import pick_columns
from mine.data.tables import scalar_names, table_of, to_table
from mine.data.texts import as_texts, holds_strings
from mine.data.variables import Images, Sequences, Table, Texts, Variable, store_of
from mine.errors import InputError
from mine.io.cells import Categories, spell
from mine.io.frames import Column
from mine.io.lists import unpack
from mine.io.names import find, listing


def schema_of(variable: Variable) -> dict[str, Any]:
    """Plain values, for JSON."""
    if isinstance(variable, Texts):
        return {"kind": "texts", "input_names": [variable.name]}
    if isinstance(variable, Table) and variable.backbone:
        return variable.backbone.schema
    if isinstance(variable, Table):
        return {
            "kind": "table",
            "input_names": list(variable.input_names or variable.numeric_names + variable.categorical_names),
            "numeric_names": list(variable.numeric_names[: len(variable.numeric_names) - len(variable.cycles)]),
            "cycles": [list(cycle) for cycle in variable.cycles],
            "categorical_names": list(variable.categorical_names),
            "categories": [list(names) for names in variable.categories],
            "date_names": list(variable.date_names),
            "ordered": variable.ordered,
        }
    return {
        "kind": "images" if isinstance(variable, Images) else "sequences",
        "shape": [int(size) for size in store_of(variable).shape[1:]],
        "channels_last": variable.channels_last,
    }


def apply_schema(values: Any, schema: dict[str, Any], side: str) -> Variable:
    """New rows with the columns, categories and sizes of `schema`. Gaps are refused, so that no row moves."""
    selection = whole(values, side)
    is_one_of_many = schema["kind"] == "texts" and len(selection.names) > 1
    if (schema["kind"] == "table" or is_one_of_many) and selection.source.named:
        wanted = {name.rsplit("[", 1)[0] for name in schema["input_names"]} | set(schema["input_names"])
        selection = replace(selection, names=tuple(name for name in selection.names if name in wanted))
        if not selection.names:
            raise InputError(
                f"{side} lacks the columns that the critic was trained on: {listing(schema['input_names'])}."
            )
    columns = selection.columns()
    if not columns or not columns[0].shape[0]:
        raise InputError(f"{side} is empty. Pass at least one row.")
    read = _for_backbone if "backbone" in schema else _array
    variable = _table(columns, schema, side) if schema["kind"] == "table" else read(columns, schema, side)
    gaps, _ = find_gaps(variable, columns[0], side)
    if gaps.any():
        raise InputError(f"{side} has a missing value at {columns[0].place(int(gaps.argmax()))}. Fill it or drop it.")
    return variable


def _for_backbone(columns: list[Column], schema: dict[str, Any], side: str) -> Variable:
    """Its preprocessing takes images of any size, so their layout is read afresh where the shape shows it."""
    if schema["kind"] == "texts":
        if len(columns) > 1 or not holds_strings(columns[0]):
            raise InputError(f"{side} must be one column of text, as the critic was trained on, such as a list of str.")
        return as_texts(columns[0], ())
    channels = "auto"
    if columns[0].shape[1 + 2 * schema["channels_last"] :][:1] == (schema["shape"][0],):
        channels = "last" if schema["channels_last"] else "first"
    variable = to_variable(columns, ColumnOptions(side, "images", channels, has_backbone=True))
    if isinstance(variable, Texts):
        raise InputError(
            f"{side} holds text, but the critic was trained on images. Pass images, or their files' paths."
        )
    return variable


def _array(columns: list[Column], schema: dict[str, Any], side: str) -> Variable:
    shape = tuple(schema["shape"])
    channels = "last" if schema["channels_last"] else "first"
    variable = to_variable(columns, ColumnOptions(side, schema["kind"], channels, image_size=shape))
    found = store_of(variable).shape[1:]
    fixed = 1 if isinstance(variable, Sequences) else 3  # sequences may have any length
    if found[:fixed] != shape[:fixed]:
        raise InputError(
            f"{side} has {schema['kind']} of shape {found}, but the critic expects {shape}, channels first."
        )
    return variable


def _table(columns: list[Column], schema: dict[str, Any], side: str) -> Table:
    columns = [unpack(column)[0] for column in columns]
    if not columns[0].source.named:
        columns = _named_by_position(columns, schema["input_names"], side)
    numeric, categorical = schema["numeric_names"], schema["categorical_names"]
    # Constant columns were left out in training, so they are read as text, which never fails.
    unused = set(schema["input_names"]) - {*numeric, *(name.rsplit(".", 1)[0] for name in numeric)}
    table = to_table(columns, unused, set(numeric), ())
    find([*numeric, *categorical], table.numeric_names + table.categorical_names, "The critic's columns", side)
    positions = {name: position for position, name in enumerate(table.numeric_names)}
    known = zip(categorical, schema["categories"], strict=True)
    table = table_of(
        pick_columns(table.numeric, [positions[name] for name in numeric]),
        numeric,
        {name: _recode(table, name, categories, side) for name, categories in known},
        ordered=schema["ordered"],
        input_names=tuple(schema["input_names"]),
        date_names=tuple(schema.get("date_names", ())),
    )
    return with_cycles(table, [tuple(cycle) for cycle in schema.get("cycles", ())])


def _named_by_position(columns: list[Column], names: list[str], side: str) -> list[Column]:
    widths = [len(scalar_names(column)) for column in columns]
    if sum(widths) != len(names):
        raise InputError(
            f"{side} has {sum(widths):,} columns, but the critic was trained on {len(names):,}: {listing(names)}. "
            f"Pass shape (rows, {len(names)})."
        )
    starts = np.cumsum([0, *widths])
    return [
        replace(column, name=names[start], parts=tuple(names[start : start + width]))
        for column, start, width in zip(columns, starts, widths, strict=False)
    ]


def _recode(table: Table, name: str, known: list[str], side: str) -> Categories:
    position = table.categorical_names.index(name)
    lookup = {_canonical(category): code for code, category in enumerate(known)}
    lookup |= {category: code for code, category in enumerate(known)}
    found = table.categories[position]
    codes = [lookup.get(category, lookup.get(_canonical(category), -1)) for category in found]
    if -1 in codes:
        raise InputError(
            f"Column {name!r} of {side} has the category {found[codes.index(-1)]!r}, which the critic never saw. "
            f"It knows {listing(known)}."
        )
    return Categories(np.array([*codes, -1])[table.codes[:, position]], tuple(known))


def _canonical(category: str) -> str:
    """The same text for "1", "1.0" and "True"."""
    try:
        return spell(float({"true": "1", "false": "0"}.get(category.lower(), category))) or category
    except ValueError:
        return category
