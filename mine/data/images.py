"""A column of image files as one array, decoded a file at a time so that only scaled copies are kept."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from tqdm import tqdm

from mine.data.spool import allocate
from mine.data.stores import View, settle
from mine.data.variables import Images
from mine.errors import InputError, Notice
from mine.io.cells import as_text
from mine.io.frames import Column
from mine.io.limits import MAX_PIXELS
from mine.io.names import listing

DEFAULT_SIDE = 64
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_DEEP_MODES = ("I", "F")  # more than 8 bits of grey, with I;16 and its kin
_GREY_MODES = ("1", "L", *_DEEP_MODES)


def read_images(column: Column, size: int | tuple[int, ...] | None, progress: bool) -> Images:
    """`size` is the longer side, or (C, H, W). Every file is decoded now, so that a bad one stops no training."""
    names = as_text(column.values).to_pylist()
    paths = {row: _locate(name, column, row) for row, name in enumerate(names) if name is not None}
    modes: set[str] = set()
    sizes, animated, page_counts = [], [], {}
    for path in tqdm(paths.values(), "Checking images", disable=not progress, leave=False, delay=1):
        with _opened(path) as image:
            sizes.append(image.size)
            found = [page.mode for page in _pages(image)]
            modes.update(found)
            page_counts[len(found)] = path
            if image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False):
                animated.append(str(path))
    channels, height, width = size if isinstance(size, tuple) else _common_shape(modes, sizes, size, max(page_counts))
    page_shape = (_channels_per_page(page_counts, channels), height, width)
    dtype = np.float32 if any(mode.startswith(_DEEP_MODES) for mode in modes) else np.uint8
    pixels = allocate((len(names), channels, height, width), "At this data.image_size, the store of images", dtype)
    for row, path in tqdm(paths.items(), "Decoding images", disable=not progress, leave=False):
        with _opened(path) as image:
            for target, page in zip(pixels[row].reshape(-1, *page_shape), _pages(image), strict=True):
                target[:] = _decode(page, page_shape)
    message = f"Only the first frame was read of {len(animated):,} animations: {listing(animated, 3)}."
    notices = (Notice("frames_dropped", message),) if animated else ()
    originals = np.full(len(names), None)
    originals[list(paths)] = [partial(_original, path, page_shape[0]) for path in paths.values()]
    absent = np.array([name is None for name in names])[:, None, None, None]
    floats = View(np.arange(len(names)), change=lambda rows: np.where(absent[rows], np.float32("nan"), pixels[rows]))
    return Images(settle(floats), False, notices, originals)


def _original(path: Path, channels: int) -> np.ndarray:
    """(C, H, W), at the size of the file's first page. `channels` is for each page."""
    with _opened(path) as image:
        shape = (channels, *ImageOps.exif_transpose(image).size[::-1])
        return np.concatenate([np.broadcast_to(_decode(page, shape), shape) for page in _pages(image)])


def _pages(image: Image.Image) -> Iterator[Image.Image]:
    """A TIFF's pages, but for its previews: smaller pages with the first one's proportions."""
    if image.format != "TIFF":
        yield image
        return
    width, height = image.size
    for page in ImageSequence.Iterator(image):
        if page.width * page.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if page.width >= width or abs(page.height - height * page.width / width) > 1:
            yield page


def _channels_per_page(page_counts: dict[int, Path], channels: int) -> int:
    """`page_counts` has a file for each number of pages that occurs."""
    pages = max(page_counts)
    if len(page_counts) > 1:
        raise InputError(
            f"The image {page_counts[pages]} has {pages} pages, but {page_counts[min(page_counts)]} has "
            f"{min(page_counts)}. Pages are read as channels, so save every image with the same number."
        )
    if channels not in (pages, 3 * pages):
        raise InputError(
            f"The image {page_counts[pages]} has {pages} pages, but the critic expects {channels} channels."
        )
    return channels // pages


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
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace it or remove it.") from error


def _common_shape(modes: set[str], sizes: list[tuple[int, int]], side: int | None, pages: int) -> tuple[int, ...]:
    width, height = np.median(sizes, axis=0)
    scale = (side or min(DEFAULT_SIDE, max(width, height))) / max(width, height)
    channels = 1 if all(mode.startswith(_GREY_MODES) and mode != "LAB" for mode in modes) else 3
    return pages * channels, max(1, round(height * scale)), max(1, round(width * scale))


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
