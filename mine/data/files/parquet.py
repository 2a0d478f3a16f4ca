"""Parquet files, read a column at a time."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mine.data.files.errors import read_errors
from mine.data.limits import check_size
from mine.data.sources import Source
from mine.errors import InputError


def read_parquet(path: Path) -> Source:
    file = pq.ParquetFile(path)
    names = tuple(file.schema_arrow.names)
    contents = {name: read_errors(path)(partial(_column, file, name, path)) for name in names}
    return Source(str(path), tuple(contents), contents)


def _column(file: pq.ParquetFile, name: str, path: Path) -> Any:
    check_size(8 * file.metadata.num_rows, f"Column {name!r} of {path}")
    column = file.read([name]).column(name)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_struct(column.type) or pa.types.is_map(column.type):
        raise InputError(f"Column {name!r} of {path} holds records. Save each of their fields as a column of its own.")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.large_string()).combine_chunks()
    return column.to_numpy()
