"""Which reader a file gets."""

import re
from dataclasses import replace
from pathlib import Path

from mine.errors import InputError
from mine.io import arrays, arrow
from mine.io.errors import pickle_error, read_errors
from mine.io.folders import read_folder
from mine.io.frames import Hints, Source
from mine.io.text import read_text
from mine.io.workbook import read_workbook

_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    ".mat": arrays.read_mat,
    **dict.fromkeys([".pt", ".pth"], arrays.read_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], arrays.read_hdf5),
    **dict.fromkeys([".parquet", ".pq"], arrow.read_parquet),
    **dict.fromkeys([".feather", ".arrow"], arrow.read_feather),
}
_UNSUPPORTED = {".xls", ".ods", ".json", ".rds", ".sav", ".dta"}


def open_source(path: Path, hints: Hints) -> Source:
    with read_errors(path):
        if not path.exists():
            raise InputError(f"There is no file {path}. Check the path; a relative one starts at {Path.cwd()}.")
        source = read_folder(path) if path.is_dir() else _read_file(path, hints)
    return replace(source, folder=path if path.is_dir() else path.parent)


def _read_file(path: Path, hints: Hints) -> Source:
    suffix = path.suffix.lower()
    if {".pkl", ".pickle", ".joblib"} & {part.lower() for part in path.suffixes}:
        raise pickle_error(path)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{path} is in a format that is not read. Save it as CSV, JSON Lines, Parquet or .xlsx.")
    if suffix in _READERS:
        return _READERS[suffix](path)
    if re.search(r"\.(jsonl|ndjson)(\.(gz|bz2|xz|zst|zip))?$", path.name, re.IGNORECASE):
        return arrow.read_json_lines(path, hints.encoding)
    return (read_workbook if suffix in (".xlsx", ".xlsm") else read_text)(path, hints)
