"""A run's local record: an append-only file of JSON lines, from which MLflow can be filled at any time.

The header has `format_version`. Every line has `time`, in milliseconds, and the lines after the header have one of
`metrics` (with `step`), `artifacts`, `model`, `tags` or `status` (with `reason`). A header may lack `datasets` or
their `context`, `run_name_is_explicit`, and all of `store.destination` but `experiment`.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from mine import locks
from mine.errors import InputError

FORMAT_VERSION = 1
RECORD = Path("tracking", "record.jsonl")
Event = dict[str, Any]


class Record:
    """The record of the run whose output folder is `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / RECORD

    def hold(self, seconds: float) -> BaseFileLock:
        """The lock that the job holds while it lives, and that is freed however the job ends."""
        return locks.acquire(self.path.with_name("job.lock"), seconds)

    def append(self, **fields: Any) -> None:
        line = json.dumps({**fields, "time": int(time.time() * 1000)}, default=str).encode() + b"\n"
        with self.path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a kill or a full disk cut the last line short
                    line = b"\n" + line
            file.write(line)

    def read(self) -> tuple[Event | None, list[Event]]:
        """The header, if there is one yet, and the other lines. Lines that were cut short are left out."""
        lines = []
        with suppress(FileNotFoundError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError):
                    lines.append(json.loads(line))
        events = [line for line in lines if isinstance(line, dict)]
        header = next((event for event in events if "format_version" in event), None)
        if header and header["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {header['format_version']}, and this release of mine reads "
                f"version {FORMAT_VERSION}. Upgrade mine."
            )
        return header, [event for event in events if event is not header]

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def job_has_ended(self, within_seconds: float = 0) -> bool:
        try:
            self.hold(within_seconds).release()
        except Timeout:
            return False
        except OSError:  # a read-only copy, say
            return True
        return True


def recorded_under(folder: Path) -> list[Path]:
    """The output folders, at any depth, that hold a record."""
    return sorted(path.parents[1] for path in folder.rglob(str(RECORD)))


def last_status(events: list[Event]) -> Event:
    return next((event for event in reversed(events) if "status" in event), {"status": "RUNNING", "reason": None})
