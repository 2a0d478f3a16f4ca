"""Tables with typed columns: Parquet, Feather and JSON Lines. Of the first two, only the chosen columns are read."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.json

from mine.errors import InputError
from mine.io.cells import MAX_EXACT
from mine.io.decode import unpacked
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


def read_json_lines(path: Path) -> Source:
    options = pyarrow.json.ReadOptions(block_size=2**26)  # a block must hold a whole line
    return _source(ds.dataset(pyarrow.json.read_json(pa.BufferReader(unpacked(path)), options)), path)


def _source(dataset: ds.Dataset, path: Path, has_order: bool = True) -> Source:
    rows = dataset.count_rows()

    @read_errors(path)
    def read_many(names: Sequence[str]) -> list[Any]:
        """Every scan parses the description of all columns, so a scan for each would take quadratic time."""
        check_size(8 * rows, f"A column of {path}")
        columns = dataset.to_table({name: ds.field(name) for name in names}).columns[::-1]
        return [_values(columns.pop(), name, path) for name in names]  # each is freed once it is converted

    def read_one(name: str) -> Any:
        return read_many([name])[0]

    contents = {name: partial(read_one, name) for name in dataset.schema.names}
    return Source(str(path), tuple(contents), contents, has_order=has_order, read_many=read_many)


def _values(column: pa.ChunkedArray, name: str, path: Path) -> Any:
    column.validate(full=True)  # Feather is mapped as it is, so a damaged offset would crash the process
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_struct(column.type) or pa.types.is_map(column.type):
        raise InputError(f"Column {name!r} of {path} holds records. Save each of their fields as a column of its own.")
    # NumPy would turn whole numbers with gaps into floats, in which long codes merge.
    is_long = pa.types.is_integer(column.type) and column.null_count and (pc.max(column).as_py() or 0) > MAX_EXACT
    if is_long or pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.large_string()).combine_chunks()
    return column.to_numpy()
