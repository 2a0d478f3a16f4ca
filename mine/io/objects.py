"""Python objects as sources: arrays, tensors, lists, pandas objects and dicts of these."""

import sys
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mine.errors import InputError
from mine.io.frames import Source
from mine.io.limits import MAX_COLUMNS, check_size
from mine.io.names import listing


def source_of(values: Any, title: str) -> Source:
    if is_instance(values, "datasets", "DatasetDict"):
        raise InputError(f"{title} holds the splits {listing(list(values))}. Pick one, and its columns.")
    if is_instance(values, "datasets", "Dataset") and _needs_decoding(values):
        values = {name: values[name] for name in values.column_names}
    if is_torch_data(values):
        values = _from_torch_data(values, title)
    if hasattr(values, "to_pandas"):  # Polars, Arrow, xarray and Hugging Face
        values = values.to_pandas()
    if is_instance(values, "pandas", "DataFrame"):
        return _frame_source(values, title)
    if is_instance(values, "pandas", "Series") and values.name is not None:
        return _frame_source(values.to_frame(), title)
    if isinstance(values, Mapping):
        return named_source(list(values.items()), title)
    return array_source(as_array(values, title), title)


def named_source(columns: list[tuple[Any, Any]], title: str, named: bool = True) -> Source:
    names = tuple(str(name) for name, _ in columns)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{title} has more than one column called {listing(repeated)}. Rename them.")
    contents = {str(name): partial(as_array, values, f"{name!r} of {title}") for name, values in columns}
    return Source(title, names, contents, named)


def array_source(array: Any, title: str) -> Source:
    if array.dtype.names:
        return named_source([(name, array[name]) for name in array.dtype.names], title)
    if len(array.shape) != 2:
        return Source(title, ("0",), {"0": lambda: array}, named=False)
    if array.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"{title} has {array.shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Rows go first: transpose it if it lies on its side, or else reduce its columns."
        )
    if array.dtype.kind not in "biufc":
        return named_source(list(enumerate(array.T)), title, named=False)
    return Source(title, tuple(map(str, range(array.shape[1]))), array, named=False)


def _frame_source(frame: Any, title: str) -> Source:
    named = list(frame.columns) != list(range(frame.shape[1]))
    return named_source(list(frame.items()), title, named)


def is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch_data(values: Any) -> bool:
    return any(is_instance(values, "torch.utils.data", name) for name in ("Dataset", "DataLoader"))


def _from_torch_data(values: Any, title: str) -> Any:
    from mine.io.torch_data import read_side  # it imports torch

    return read_side(values, title)


def _needs_decoding(dataset: Any) -> bool:
    """pandas would get a Hugging Face dataset's images as bytes, and its rows without the user's transform."""
    has_images = any(is_instance(feature, "datasets", "Image") for feature in dataset.features.values())
    return has_images or dataset.format["type"] == "custom"


def as_array(values: Any, title: str) -> np.ndarray:
    """An array with one entry per row, sharing memory where it can. Ragged rows give an array of objects."""
    if is_torch_data(values):
        values = _from_torch_data(values, title)
    elif is_instance(values, "datasets", "Column"):
        values = values[:]
    if is_instance(values, "torch", "Tensor"):
        values = _from_tensor(values)
    elif is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "Index"):
        values = _from_series(values)
    elif hasattr(values, "toarray"):  # SciPy's sparse matrices
        check_size(values.shape[0] * values.shape[1] * values.dtype.itemsize, title)
        values = values.toarray()
    elif isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "biufc" else None, values.data)  # type: ignore[arg-type]
    elif isinstance(values, list | tuple):
        values = _from_list(values)
    array = np.asarray(values)
    if array.ndim == 0:
        raise InputError(
            f"{title} is a single {type(values).__name__}, not rows of data. "
            "Pass an array, a tensor, a list or a pandas object with one entry per row."
        )
    return array


def _from_tensor(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bf16
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _from_series(series: Any) -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    return series.astype(object).to_numpy(na_value=None)


def _from_pictures(pictures: list[Any]) -> list[np.ndarray]:
    """Each is (H, W, C). A palette's indices are no brightness, so those become RGB, as do mixed modes."""
    modes = {picture.mode for picture in pictures}
    as_rgb = len(modes) > 1 or "P" in modes
    return [np.atleast_3d(np.asarray(picture.convert("RGB") if as_rgb else picture)) for picture in pictures]


def _from_list(rows: list[Any] | tuple[Any, ...]) -> np.ndarray:
    rows = [_from_tensor(row) if is_instance(row, "torch", "Tensor") else row for row in rows]
    if rows and all(is_instance(row, "PIL.Image", "Image") for row in rows):
        rows = _from_pictures(rows)
    try:
        array = np.asarray(rows)
    except ValueError:  # rows of unequal length
        return np.fromiter(rows, dtype=object, count=len(rows))
    return np.asarray(rows, dtype=object) if array.dtype.kind == "U" else array  # keep a NaN among strings
