"""Collects blocks of rows into one array, which lies in a temporary file if it is large."""

import math
import shutil
import tempfile
from typing import Self

import numpy as np

from mine.errors import InputError

IN_MEMORY_BYTES = 32 * 2**20  # for each array


class Spool:
    """Blocks are float32. Sequences (B, C, L) may differ in length, and are padded with NaN."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._shapes: list[tuple[int, ...]] = []
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (closed by __exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, block: np.ndarray) -> None:
        first, fixed = self._shapes[0] if self._shapes else block.shape, slice(1, 2 if block.ndim == 3 else None)
        if block.ndim != len(first) or block.shape[fixed] != first[fixed]:
            raise InputError(
                f"{self.title} has rows of shape {first[1:]} in one batch and {block.shape[1:]} in another. Only a "
                "sequence's length may differ, so resize the inputs. If it is the length, set data.channels."
            )
        self._shapes.append(block.shape)
        self._file.write(np.ascontiguousarray(block, np.float32).data)

    def array(self) -> np.ndarray:
        """All the rows. A file lasts as long as the array, and has no name."""
        widest = max(shape[1:] for shape in self._shapes)
        shape, size = (sum(shape[0] for shape in self._shapes), *widest), self._file.tell()
        if size > IN_MEMORY_BYTES and all(block_shape[1:] == widest for block_shape in self._shapes):
            self._file.flush()
            return np.memmap(self._file, np.float32, "r", shape=shape)
        rows, start = allocate(shape, self.title), 0
        self._file.seek(0)
        for block_shape in self._shapes:
            block = np.frombuffer(self._file.read(4 * math.prod(block_shape)), np.float32).reshape(block_shape)
            rows[start : start + len(block), ..., block_shape[-1] :] = np.nan
            rows[start : start + len(block), ..., : block_shape[-1]] = block
            start += len(block)
        return rows


def allocate(shape: tuple[int, ...], title: str, dtype: type = np.float32) -> np.ndarray:
    """An empty array, for rows that come in any order."""
    size, folder = np.dtype(dtype).itemsize * math.prod(shape), tempfile.gettempdir()
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    if size > shutil.disk_usage(folder).free:  # writing to a map on a full disk kills the process
        raise InputError(
            f"{title} needs {size / 2**20:,.0f} MiB in {folder}, which has less free. Point TMPDIR to another folder, "
            "or use fewer rows."
        )
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
