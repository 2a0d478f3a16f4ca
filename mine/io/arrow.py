"""Tables with typed columns: Parquet, Feather and JSON Lines. Of the first two, only the chosen columns are read."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from mine.errors import InputError
from mine.io.cells import MAX_EXACT
from mine.io.dates import looks_like_date
from mine.io.decode import read_lines
from mine.io.errors import read_errors
from mine.io.frames import Source
from mine.io.limits import check_size


def read_parquet(path: Path) -> Source:
    return _source(ds.dataset(path, format="parquet"), path)


def read_parquet_parts(folder: Path, parts: list[Path]) -> Source:
    """A subfolder called key=value gives a column. Part 2 comes before part 10."""
    files = sorted(map(str, parts), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    dataset = ds.dataset(files, format="parquet", partitioning="hive", partition_base_dir=str(folder))
    return _source(dataset, folder, has_order=all(part.parent == folder for part in parts))


def read_feather(path: Path) -> Source:
    return _source(ds.dataset(path, format="feather"), path)


def read_json_lines(path: Path, encoding: str | None) -> Source:
    """Each field gets its type once it is chosen, so that one of mixed types harms no other."""
    fields: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    lines = [(number, line) for number, line in enumerate(read_lines(path, encoding)[0], start=1) if line.strip()]
    for row, (number, line) in enumerate(lines):
        try:
            for name, value in json.loads(line).items():
                fields[name][row] = value
        except (ValueError, AttributeError):
            raise InputError(f"Line {number} of {path} is not one whole JSON object. Correct or remove it.") from None
    if not (rows := len(lines)):
        raise InputError(f"{path} is empty. Check that it was saved in full.")

    @read_errors(path)
    def read_one(name: str) -> Any:
        cells = [fields[name].get(row) for row in range(rows)]
        with suppress(pa.ArrowException, OverflowError):  # mixed types, and dates, for which JSON has none, go by value
            values = _values(pa.chunked_array([pa.array(cells)]), name, path)
            if not isinstance(values, pa.Array) or looks_like_date(values).sum() <= (rows - values.null_count) / 2:
                return values
        return np.fromiter(cells, object, rows)

    return Source(str(path), tuple(fields), {name: partial(read_one, name) for name in fields}, typed=True)


def _source(dataset: ds.FileSystemDataset, path: Path, has_order: bool = True) -> Source:
    rows, parts = dataset.count_rows(), list(dataset.get_fragments())
    types: defaultdict[str, set[pa.DataType]] = defaultdict(set)  # that each column has, in any part
    for schema in [dataset.schema, *(part.physical_schema for part in parts)]:
        for field in schema:
            types[field.name].add(field.type)

    @read_errors(path)
    def read_many(names: Sequence[str]) -> list[Any]:
        """Every scan parses the description of all columns, so a scan for each would take quadratic time."""
        check_size(8 * rows, f"A column of {path}")
        unified = dict(zip(dataset.schema.names, dataset.schema.types, strict=True))
        unified |= {name: _common_type(types[name], name, path) for name in names}
        scan = ds.FileSystemDataset(parts, pa.schema(unified), dataset.format, dataset.filesystem)
        columns = scan.to_table({name: ds.field(name) for name in names}).columns[::-1]
        return [_values(columns.pop(), name, path) for name in names]  # each is freed once it is converted

    def read_one(name: str) -> Any:
        return read_many([name])[0]

    contents = {name: partial(read_one, name) for name in types}
    return Source(str(path), tuple(contents), contents, typed=True, has_order=has_order, read_many=read_many)


def _common_type(types: set[pa.DataType], name: str, path: Path) -> pa.DataType:
    if len(types) > 1:
        types = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types}
    try:
        return pa.unify_schemas([pa.schema({name: kind}) for kind in types], promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " and ".join(sorted(map(str, types)))
        raise InputError(f"The parts of {path} hold {name!r} as {found}. Save it with one type in all.") from None


def _values(column: pa.ChunkedArray, name: str, path: Path) -> Any:
    column.validate(full=True)  # Feather is mapped as it is, so a damaged offset would crash the process
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_struct(column.type) or pa.types.is_map(column.type):
        raise InputError(f"Column {name!r} of {path} holds records. Save each of their fields as a column of its own.")
    # NumPy would turn whole numbers with gaps into floats, in which long codes merge.
    if pa.types.is_integer(column.type) and column.null_count and (pc.max(column).as_py() or 0) > MAX_EXACT:
        return np.array(column.to_pylist(), object)
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        return column.cast(pa.large_string()).combine_chunks()
    return column.to_numpy()
