"""The batches that a frozen pass has finished, kept in a file so that a stopped job does not repeat them.

A record is a CRC-32 of the batch's row numbers and values, then the values as float32. A record that a crash has torn
fails that check, and the pass goes on from there.
"""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 4


@dataclass
class Journal:
    """Many processes may read one file, and one of them writes it."""

    path: Path
    writes: bool
    _end: int = 0  # of the last whole record

    def read(self, batches: Sequence[np.ndarray], width: int) -> Iterator[np.ndarray]:
        """The values, (rows, width), of the first of these batches, for as many as were saved."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for rows in batches:
                checksum, values = file.read(_CHECKSUM_BYTES), file.read(4 * len(rows) * width)
                if checksum != _checksum(rows, values):
                    return
                self._end = file.tell()
                yield np.frombuffer(values, "<f4").reshape(len(rows), width)

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        """If the disk refuses, the pass goes on unsaved, and leaves the room to the checkpoints and the result."""
        if not self.writes:
            return
        content = values.astype("<f4").tobytes()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(self._end)
                self._end += file.write(_checksum(rows, content) + content)
        except OSError as error:
            self.writes = False
            with suppress(OSError):
                self.path.unlink()
            _log.warning(
                f"Could not save {self.path}: {error.strerror}. The run goes on, and an interruption would repeat the "
                "backbone's pass. Free some space there."
            )


def _checksum(rows: np.ndarray, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(rows.astype("<i8").tobytes())).to_bytes(_CHECKSUM_BYTES)
