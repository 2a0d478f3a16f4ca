"""Folders: of images, with a subfolder for each class, or of Parquet parts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mine.errors import InputError, Notice
from mine.io.arrow import read_parquet_parts
from mine.io.cells import looks_like_image
from mine.io.frames import Source
from mine.io.names import listing
from mine.io.objects import named_source

IMAGE_COLUMNS = ("image", "label")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folder(folder: Path) -> Source:
    files = sorted(path.relative_to(folder) for path in _files(folder, set()))
    labels = _labels([path for path in files if looks_like_image(path.name)])
    if len(set(labels.values())) > 1:
        return _images(folder, labels, [path for path in files if path not in labels])
    # Spark and Dask keep their own records under names that start with _.
    tables = [path for path in files if not any(part.startswith("_") for part in path.parts)]
    if parts := [folder / path for path in tables if path.suffix.lower() in (".parquet", ".pq")]:
        skipped = [path for path in tables if path.suffix.lower() not in (".parquet", ".pq")]
        return replace(read_parquet_parts(folder, parts), notices=_skipped(folder, skipped, "Parquet parts"))
    raise InputError(
        f"{folder} is a folder, but has no Parquet parts, nor images in two or more subfolders, one per class. "
        "Arrange it so, or give a table with a column of the images' paths."
    )


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """All that are not hidden. Links are followed, but into no folder twice, which would repeat its rows."""
    seen.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*"), key=lambda path: (path.is_symlink(), path)):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _files(path, seen)


def _labels(images: list[Path]) -> dict[Path, str]:
    """Each image's class: its top folder or, if those are all splits such as train and val, the next."""
    top = {path: path.parts[0] for path in images if len(path.parts) > 1}
    below = {path: path.parts[1] for path in images if len(path.parts) > 2}
    return below if {name.lower() for name in top.values()} <= _SPLITS and len(set(below.values())) > 1 else top


def _images(folder: Path, labels: dict[Path, str], skipped: list[Path]) -> Source:
    columns = np.array([path.as_posix() for path in labels]), np.array(list(labels.values()))
    source = named_source(list(zip(IMAGE_COLUMNS, columns, strict=True)), str(folder))
    return replace(source, has_order=False, notices=_skipped(folder, skipped, "images in a class's folder"))


def _skipped(folder: Path, files: list[Path], what: str) -> tuple[Notice, ...]:
    names = listing([path.as_posix() for path in files], 3)
    return (Notice("files_skipped", f"Skipped {len(files):,} in {folder} as not {what}: {names}."),) if files else ()
