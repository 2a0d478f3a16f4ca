"""Files of arrays: NumPy, safetensors, PyTorch, HDF5 and MATLAB."""

import math
import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from mine.errors import InputError
from mine.io.errors import check_archive, pickle_error, read_errors
from mine.io.frames import Source
from mine.io.limits import MIN_ROWS, check_size
from mine.io.objects import array_source, as_array


def _archive(path: Path, loaders: Mapping[str, Callable[[], Any]]) -> Source:
    if not loaders:
        raise InputError(f"{path} holds no arrays. Save at least one, with an entry per row.")
    contents = {name: read_errors(path)(loader) for name, loader in loaders.items()}
    return Source(str(path), tuple(contents), contents, is_archive=True)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def read_npy(path: Path) -> Source:
    with path.open("rb") as file:
        if _npy_header(file)[1].hasobject:
            raise pickle_error(path)
    return array_source(as_array(np.load(path, mmap_mode="r", allow_pickle=False), str(path)), str(path))


def read_npz(path: Path) -> Source:
    def load(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if dtype.hasobject:
            raise pickle_error(f"{name!r} of {path}")
        check_size(math.prod(shape) * dtype.itemsize, f"{name!r} of {path}")
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[name]

    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        headers = {member.removesuffix(".npy"): _npy_header(archive.open(member)) for member in members}
    if {"format", "shape", "data"} <= headers.keys() and not headers["format"][0]:
        return _read_sparse(path)
    return _archive(path, {name: partial(load, name, *header) for name, header in headers.items() if header[0]})


def _read_sparse(path: Path) -> Source:
    from scipy.sparse import load_npz

    check_archive(path)
    matrix = load_npz(path)
    if hasattr(matrix, "check_format"):  # a damaged index would write outside the dense array
        matrix.check_format()
    return array_source(as_array(matrix, str(path)), str(path))


def read_safetensors(path: Path) -> Source:
    from safetensors import safe_open

    file = safe_open(path, framework="pt")  # NumPy has no bf16

    def load(name: str) -> np.ndarray:
        return as_array(file.get_tensor(name), name)

    names = file.keys()
    return _archive(path, {name: partial(load, name) for name in names if file.get_slice(name).get_shape()})


def read_torch(path: Path) -> Source:
    import torch

    if zipfile.is_zipfile(path):
        check_archive(path)
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise pickle_error(path) from None
    return _nested(path, saved) if _children(saved) is not None else array_source(as_array(saved, str(path)), str(path))


def read_mat(path: Path) -> Source:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(path)[0] == 2:
        return read_hdf5(path, from_matlab=True)
    check_size(8 * sum(math.prod(shape) for _, shape, _ in whosmat(path)), str(path))
    variables = loadmat(path, simplify_cells=True)
    return _nested(path, {name: value for name, value in variables.items() if not name.startswith("__")})


def _nested(path: Path, saved: Any) -> Source:
    return _archive(path, {name: partial(as_array, leaf, f"{name!r} of {path}") for name, leaf in _leaves(saved, "")})


def _children(value: Any) -> Mapping[Any, Any] | None:
    """A dict's entries, or those of a short list such as (x, y). A long list is rows."""
    if isinstance(value, list | tuple) and len(value) < MIN_ROWS:
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if (children := _children(value)) is not None:
        for key, child in children.items():
            yield from _leaves(child, f"{name}/{key}" if name else str(key))
    elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        yield name, value


def read_hdf5(path: Path, from_matlab: bool = False) -> Source:
    try:
        import h5py
    except ImportError:
        raise InputError(f"Reading {path} needs h5py. Install it with: pip install 'mine-mi[hdf5]'") from None

    def load(name: str, field: str | None) -> np.ndarray:
        with h5py.File(path) as file:
            if h5py.check_ref_dtype(file[name].dtype):
                raise InputError(f"{name!r} of {path} is a cell array or holds references. In MATLAB, save with -v7.")
            array = _hdf5_array(file[name], path)
        return _from_matlab(array) if from_matlab else array if field is None else array[field]

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.size and item.size > 1 and not name.startswith("#"):
            for field in (None,) if from_matlab else item.dtype.names or (None,):
                loaders[name if field is None else f"{name}/{field}"] = partial(load, name, field)

    loaders: dict[str, Callable[[], Any]] = {}
    with h5py.File(path) as file:
        file.visititems(visit)
    return _archive(path, loaders)


def _hdf5_array(dataset: Any, path: Path) -> np.ndarray:
    offset = dataset.id.get_offset()  # only an uncompressed dataset in one piece has one
    if offset is not None and dataset.dtype.kind in "iuf" and not dataset.file.userblock_size:
        return np.asarray(np.memmap(path, dataset.dtype, "r", offset, dataset.shape))
    check_size(dataset.nbytes, f"{dataset.name!r} of {path}")
    return dataset[()]


def _from_matlab(array: np.ndarray) -> np.ndarray:
    """MATLAB stores axes in reverse, a vector as a matrix, and complex numbers as pairs."""
    if array.dtype.names == ("real", "imag"):
        array = array["real"] + 1j * array["imag"]
    return array.T.squeeze()
