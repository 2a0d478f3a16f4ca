"""Images in memory that differ in size, which only a backbone's own preprocessing can take."""

from functools import partial

import numpy as np

from mine.data.shapes import as_images
from mine.data.variables import Images
from mine.errors import InputError
from mine.io.frames import Column

THUMBNAIL_SIDE = 32


def holds_pictures(column: Column) -> bool:
    values = column.values
    if len(column.shape) > 1 or not isinstance(values, np.ndarray) or values.dtype != object:
        return False
    return len({cell.shape for cell in values if isinstance(cell, np.ndarray) and cell.ndim > 1}) > 1


def as_pictures(column: Column, channels: str, side: str) -> Images:
    """Its `pixels` are a grid sampled from each image. They are NaN for an image that is missing, or has a gap."""
    originals, thumbnails = np.full(column.shape, None), {}
    for row, cell in enumerate(column.values):
        if np.ndim(cell) == 0:
            continue
        if np.ndim(cell) not in (2, 3) or not np.size(cell):
            raise InputError(f"In {column}, {column.place(row)} has shape {np.shape(cell)}, which is no image's.")
        originals[row] = partial(_channels_first, np.asarray(cell), channels, side)
        image = originals[row]()
        lines, places = (np.linspace(0, size - 1, THUMBNAIL_SIDE).astype(int) for size in image.shape[1:])
        thumbnails[row] = image[:, lines][:, :, places] if np.isfinite(image).all() else image[:, :1, :1] * np.nan
    counts = {len(thumbnail) for thumbnail in thumbnails.values()}
    if len(counts - {1}) > 1:
        raise InputError(f"The images of {column} have {min(counts - {1})} or {max(counts)} channels. Make all RGB.")
    pixels = np.full((len(originals), max(counts), THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.nan, np.float32)
    for row, thumbnail in thumbnails.items():
        pixels[row] = thumbnail
    return Images(pixels, originals=originals)


def _channels_first(image: np.ndarray, channels: str, side: str) -> np.ndarray:
    return as_images(image[None], channels, side).pixels[:1][0]
