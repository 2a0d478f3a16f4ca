"""A column of image files as one array, decoded a file at a time so that only scaled copies are kept."""

import math
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from mine.data.cells import as_text
from mine.data.limits import MAX_PIXELS
from mine.data.sources import Column
from mine.data.stores import settle
from mine.data.variables import Images
from mine.errors import InputError

DEFAULT_SIDE = 64
MEMORY_BYTES = 2**28  # scaled images beyond this go to a temporary file
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_DEEP_MODES = ("I", "F")  # more than 8 bits of grey, with I;16 and its kin
_GREY_MODES = ("1", "L", *_DEEP_MODES)


class _Decoded:
    """Scaled images as floats; NaN for rows that name no file."""

    def __init__(self, pixels: np.ndarray, absent: np.ndarray) -> None:
        self.pixels, self.absent, self.shape = pixels, absent, pixels.shape

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        block = np.array(self.pixels[rows], dtype=np.float32)
        block[self.absent[rows]] = np.nan
        return block


def read_images(column: Column, size: int | tuple[int, ...] | None, progress: bool) -> Images:
    """`size` is the longer side, or (C, H, W). Every file is decoded now, so that a bad one stops no training."""
    names = as_text(column.values).to_pylist()
    paths = {row: _locate(name, column, row) for row, name in enumerate(names) if name is not None}
    modes, sizes = set(), []
    for path in tqdm(paths.values(), "Checking images", disable=not progress, leave=False, delay=1):
        with _opened(path) as image:
            modes.add(image.mode)
            sizes.append(image.size)
    shape = size if isinstance(size, tuple) else _common_shape(modes, sizes, size)
    pixels = _allocate((len(names), *shape), np.float32 if any(m.startswith(_DEEP_MODES) for m in modes) else np.uint8)
    for row, path in tqdm(paths.items(), "Decoding images", disable=not progress, leave=False):
        with _opened(path) as image:
            pixels[row] = _decode(image, shape)
    return Images(settle(_Decoded(pixels, np.array([name is None for name in names]))))


def _locate(name: str, column: Column, row: int) -> Path:
    """A relative path starts at the table's folder, or else at the current one."""
    path = Path(name.replace("\\", "/")).expanduser()
    for candidate in (column.source.folder / path, path):
        if candidate.is_file():
            return candidate
    raise InputError(
        f"There is no image {column.source.folder / path}, named in {column} at {column.place(row)}. Correct the path."
    )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"The image {path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace it or remove it.") from error


def _common_shape(modes: set[str], sizes: list[tuple[int, int]], side: int | None) -> tuple[int, ...]:
    width, height = np.median(sizes, axis=0)
    scale = (side or min(DEFAULT_SIDE, max(width, height))) / max(width, height)
    channels = 1 if all(mode.startswith(_GREY_MODES) and mode != "LAB" for mode in modes) else 3
    return channels, max(1, round(height * scale)), max(1, round(width * scale))


def _allocate(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:  # it has no name, and goes when the map does
        return np.memmap(file, dtype, "w+", shape=shape)


def _decode(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """(C, H, W) or, for deep grey, (H, W); on a scale of 0 to 255."""
    channels, height, width = shape
    image.draft(None, (2 * max(width, height),) * 2)  # a JPEG can be decoded at a fraction of its size
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(_DEEP_MODES):
        deep = Image.fromarray(np.asarray(image, np.float32) / (257 if image.mode.startswith("I") else 1))
        return np.asarray(deep.resize((width, height), Image.Resampling.BILINEAR))
    if image.has_transparency_data:  # a shape may live in the alpha channel alone
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    scaled = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(scaled).reshape(height, width, channels).transpose(2, 0, 1)
