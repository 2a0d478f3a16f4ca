"""Which kind of variable an array's shape means, and where its channels are."""

import math
from typing import Any

import numpy as np

from mine.data.stores import View, as_floats, settle
from mine.data.variables import Images, Sequences
from mine.errors import InputError
from mine.io.limits import check_length

MIN_IMAGE_SIDE = 4
MAX_COLOUR_CHANNELS = 4
PADDING_VALUES = 2**22  # that are read to see which axis is padded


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
    last = shape[3] <= MAX_COLOUR_CHANNELS < shape[1] or shape[1] == shape[2] != shape[3]
    last = last if channels == "auto" else channels == "last"
    return Images(_channels_first(store, last), last)


def as_sequences(store: Any, channels: str, side: str) -> Sequences:
    shape = store.shape
    if len(shape) == 2:
        return as_sequences(View(store, change=lambda block: block[:, None]), "first", side)
    if len(shape) != 3:
        raise InputError(f"{side} has shape {shape}, but sequences are (N, L), (N, C, L) or (N, L, C). Reshape it.")
    last = _has_channels_last(store) if channels == "auto" else channels == "last"
    check_length(shape[1 if last else 2], side)
    return Sequences(_channels_first(store, last), last)


def _has_channels_last(store: Any) -> bool:
    """The steps are the axis that NaN pads to several lengths, and else the longer one."""
    rows = store[: max(3, PADDING_VALUES // max(1, math.prod(store.shape[1:])))]
    if rows.dtype.kind == "f":
        for axis in (1, 2):
            is_empty = np.isnan(rows).all(3 - axis)
            if (np.diff(is_empty.astype(int)) >= 0).all() and len(np.unique(is_empty.sum(1))) > 2:
                return axis == 1
    return store.shape[2] < store.shape[1]


def _channels_first(store: Any, last: bool) -> Any:
    return settle(View(store, change=lambda block: as_floats(np.moveaxis(block, -1, 1) if last else block)))
