"""Which kind of variable an array's shape means, and where its channels are."""

import math
from typing import Any

import numpy as np

from mine.data.stores import View, as_floats, first_rows, settle
from mine.data.symbols import is_one_hot
from mine.data.variables import Images, Sequences
from mine.errors import InputError, Notice
from mine.io.limits import check_length

MIN_IMAGE_SIDE = 4
MAX_COLOUR_CHANNELS = 4
LAYOUT_VALUES = 2**22  # that are read to see which axis is which
ORDER = 0.1  # of correlation, by which neighbours must be more alike


def kind_of(shape: tuple[int, ...]) -> str:
    """(N, D) is a table, (N, S, S) grey images, any other (N, A, B) sequences, and (N, A, B, C) images."""
    if len(shape) <= 2 or (len(shape) == 4 and sum(size > 1 for size in shape[1:]) <= 1):
        return "table"  # the second is a pooled feature map, (N, C, 1, 1)
    return "sequences" if len(shape) == 3 and (shape[1] != shape[2] or shape[1] < MIN_IMAGE_SIDE) else "images"


def as_images(store: Any, channels: str, side: str) -> Images:
    shape = store.shape
    if len(shape) == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        size = math.isqrt(shape[1])
        return as_images(View(store, change=lambda block: block.reshape(-1, size, size)), channels, side)
    if len(shape) == 3:
        return as_images(View(store, change=lambda block: block[:, None]), "first", side)
    if len(shape) != 4:
        raise InputError(
            f"{side} has shape {shape}, but images are (N, H, W), (N, C, H, W) or (N, H, W, C). "
            f"Reshape it, or flatten each row with data.{side}_kind=table."
        )
    last, notices = (channels == "last", ()) if channels != "auto" else _image_layout(store, side)
    return Images(_channels_first(store, last), last, notices)


def as_sequences(store: Any, channels: str, side: str) -> Sequences:
    shape = store.shape
    if len(shape) == 2:
        return as_sequences(View(store, change=lambda block: block[:, None]), "first", side)
    if len(shape) != 3:
        raise InputError(f"{side} has shape {shape}, but sequences are (N, L), (N, C, L) or (N, L, C). Reshape it.")
    last, notices = (channels == "last", ()) if channels != "auto" else _sequence_layout(store, side)
    check_length(shape[1 if last else 2], side)
    return Sequences(_channels_first(store, last), last, notices)


def _image_layout(store: Any, side: str) -> tuple[bool, tuple[Notice, ...]]:
    """Whether channels are last: by the shape, and else by which end's neighbours are alike."""
    _, first, middle, last = store.shape
    if (first <= MAX_COLOUR_CHANNELS) != (last <= MAX_COLOUR_CHANNELS):
        return last <= MAX_COLOUR_CHANNELS, ()
    if (first == middle) != (middle == last):
        return first == middle, ()
    rows = _sample(store)
    if _has_order(rows, 1) != _has_order(rows, 3):
        return _has_order(rows, 1), ()
    return False, (_ambiguity(side, store.shape, f"images of {first} channels", "data.channels=last"),)


def _sequence_layout(store: Any, side: str) -> tuple[bool, tuple[Notice, ...]]:
    """Whether channels are last. The steps are padded, or hold one-hot codes, or have neighbours that are alike."""
    rows, is_first_longer = _sample(store), store.shape[1] > store.shape[2]
    channels, steps = sorted(store.shape[1:])
    for shows_steps in (_is_padded, is_one_hot, _has_order):
        if shows_steps is _has_order and channels <= MAX_COLOUR_CHANNELS < steps:
            return is_first_longer, ()
        if shows_steps(rows, 1) != shows_steps(rows, 2):
            return shows_steps(rows, 1), ()
    fix = f"data.channels={'first' if is_first_longer else 'last'}, or for pictures data.{side}_kind=images"
    notice = _ambiguity(side, store.shape, f"sequences of {steps} steps with {channels} channels", fix)
    return is_first_longer, (notice,) * (channels > 1)


def _sample(store: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.real(first_rows(store, LAYOUT_VALUES)).astype(np.float32)


def _is_padded(rows: np.ndarray, axis: int) -> bool:
    is_empty = np.isnan(rows).all(3 - axis)
    return bool((np.diff(is_empty.astype(int)) >= 0).all()) and len(np.unique(is_empty.sum(1))) > 2


def _has_order(rows: np.ndarray, axis: int) -> bool:
    """Whether neighbours along it are more alike than entries half its length apart."""
    if (size := rows.shape[axis]) < MIN_IMAGE_SIDE:
        return False
    with np.errstate(all="ignore"):
        values = np.moveaxis(np.nan_to_num((rows - rows.mean(0)) / rows.std(0), posinf=0, neginf=0), axis, 0)
    near, far = ((values[lag:] * values[:-lag]).mean() for lag in (1, size // 2))
    return bool(near - far > ORDER + 4 / math.sqrt(values[size // 2 :].size))


def _ambiguity(side: str, shape: tuple[int, ...], reading: str, fix: str) -> Notice:
    message = f"The values of {side}, of shape {shape}, do not show which axis is which. They were read as {reading}."
    return Notice("ambiguous_axes", f"{message} If that is wrong, set {fix}.")


def _channels_first(store: Any, last: bool) -> Any:
    return settle(View(store, change=lambda block: as_floats(np.moveaxis(block, -1, 1) if last else block)))
