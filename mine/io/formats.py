"""Which reader a file gets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mine.data.settings import FileData
from mine.data.sources import Source
from mine.errors import InputError
from mine.io import arrays
from mine.io.errors import pickle_error, read_errors
from mine.io.folders import read_folder
from mine.io.text import read_text

_ARRAY_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    ".mat": arrays.read_mat,
    **dict.fromkeys([".pt", ".pth"], arrays.read_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], arrays.read_hdf5),
}
_UNSUPPORTED = {".xls", ".ods", ".json", ".rds", ".sav", ".dta"}


def open_source(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    """`wanted` has the names that the config mentions, which help to find a header or a sheet."""
    with read_errors(path):
        if not path.exists():
            raise InputError(f"There is no file {path}. Check the path; a relative one starts at {Path.cwd()}.")
        source = read_folder(path) if path.is_dir() else _read_file(path, settings, wanted)
    return replace(source, folder=path if path.is_dir() else path.parent)


def _read_file(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    suffix = path.suffix.lower()
    if {".pkl", ".pickle", ".joblib"} & {part.lower() for part in path.suffixes}:
        raise pickle_error(path)
    if suffix in _ARRAY_READERS:
        return _ARRAY_READERS[suffix](path)
    if suffix in (".parquet", ".pq"):
        from mine.io.arrow import read_parquet

        return read_parquet(path)
    if suffix in (".feather", ".arrow"):
        from mine.io.arrow import read_feather

        return read_feather(path)
    if re.search(r"\.(jsonl|ndjson)(\.(gz|bz2|xz|zst|zip))?$", path.name, re.IGNORECASE):
        from mine.io.arrow import read_json_lines

        return read_json_lines(path)
    if suffix in (".xlsx", ".xlsm"):
        from mine.io.workbook import read_workbook

        return read_workbook(path, settings, wanted)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{path} is in a format that is not read. Save it as CSV, JSON Lines, Parquet or .xlsx.")
    return read_text(path, settings, wanted)
