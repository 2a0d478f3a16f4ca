"""Which reader a file gets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mine.data.cells import looks_like_image
from mine.data.files import arrays
from mine.data.files.errors import pickle_error, read_errors
from mine.data.files.text import read_text
from mine.data.objects import named_source
from mine.data.settings import FileData
from mine.data.sources import Source
from mine.errors import InputError

_ARRAY_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".safetensors": arrays.read_safetensors,
    ".mat": arrays.read_mat,
    **dict.fromkeys([".pt", ".pth"], arrays.read_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], arrays.read_hdf5),
}
_UNSUPPORTED = {".xls", ".ods", ".json", ".jsonl", ".zip", ".feather", ".arrow", ".rds", ".sav", ".dta"}


def open_source(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    """`wanted` has the names that the config mentions, which help to find a header or a sheet."""
    with read_errors(path):
        if not path.exists():
            raise InputError(f"There is no file {path}. Check the path; a relative one starts at {Path.cwd()}.")
        source = _read_folder(path) if path.is_dir() else _read_file(path, settings, wanted)
    return replace(source, folder=path if path.is_dir() else path.parent)


def _read_file(path: Path, settings: FileData, wanted: Sequence[str]) -> Source:
    suffix = path.suffix.lower()
    if {".pkl", ".pickle", ".joblib"} & {part.lower() for part in path.suffixes}:
        raise pickle_error(path)
    if suffix in _ARRAY_READERS:
        return _ARRAY_READERS[suffix](path)
    if suffix in (".parquet", ".pq"):
        from mine.data.files.parquet import read_parquet

        return read_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        from mine.data.files.workbook import read_workbook

        return read_workbook(path, settings, wanted)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{path} is in a format that is not read. Save it as CSV, Parquet or .xlsx.")
    return read_text(path, settings, wanted)


def _read_folder(folder: Path) -> Source:
    """One subfolder per class. The columns are `image` and `label`."""
    found = sorted(path.relative_to(folder) for path in folder.glob("*/**/*") if looks_like_image(path.name))
    files = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    if len({path.parts[0] for path in files}) < 2:
        raise InputError(
            f"{folder} is a folder, but has no images in two or more subfolders, one per class. "
            "Arrange it so, or give a table with a column of the images' paths."
        )
    columns = {"image": [path.as_posix() for path in files], "label": [path.parts[0] for path in files]}
    return named_source([(name, np.array(cells)) for name, cells in columns.items()], str(folder))
