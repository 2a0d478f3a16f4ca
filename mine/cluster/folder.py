"""An output folder belongs to one job. `job.json` says which, and a lock keeps a second live job out."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from mine import locks
from mine.errors import InputError
from mine.files import write_atomically

FORMAT_VERSION = 1
_LOCK_SECONDS = 2  # the ranks of a job that was just killed need a moment to follow it
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobFolder:
    path: Path
    config: dict[str, Any]  # the keys that decide the number
    data: str  # a fingerprint

    def write_identity(self, finished: bool) -> None:
        identity = {"format_version": FORMAT_VERSION, "finished": finished, "data": self.data, "config": self.config}
        write_atomically(self.path / "job.json", json.dumps(identity, indent=2).encode())

    def check_identity(self) -> None:
        """Refuse a folder that holds another job's work."""
        identity = _read_identity(self.path)
        has_result = (self.path / "result.json").exists()
        if identity is None:
            if has_result or (self.path / "checkpoints").exists():
                raise InputError(f"{self.path} holds results of unknown origin. Choose another output_dir.")
            return
        held = f"{self.path} holds {'a finished' if has_result else 'an unfinished'} run"
        fix = "Choose another output_dir, or delete that folder to start again."
        if changes := _differences(identity["config"], self.config):
            raise InputError(f"{held} with a different config: {'; '.join(changes)}. {fix}")
        if identity["data"] != self.data:
            raise InputError(f"{held} on different data: the input has changed since. {fix}")


@contextmanager
def claim(path: Path, config: dict[str, Any], data: str) -> Iterator[JobFolder]:
    """Hold the folder for this job. If the job turns out to have bad input, nothing that was made here is left."""
    folder = JobFolder(path, config, data)
    new_folders = [each for each in (path, *path.parents) if not each.exists()]
    lock = _lock(path)
    is_new = False
    try:
        folder.check_identity()
        if is_new := not (path / "job.json").exists():
            folder.write_identity(finished=False)
        yield folder
    except InputError:
        if is_new and not any((path / work).exists() for work in ("checkpoints", "tracking")):
            with suppress(OSError):
                (path / "job.json").unlink()
                (path / ".lock").unlink(missing_ok=True)
                lock.release()
                for each in new_folders:
                    each.rmdir()
        raise
    finally:
        lock.release()


def is_finished(path: Path) -> bool:
    """Whether the result is written and reported. A job killed between the two does both again."""
    identity = _read_identity(path)
    return identity is not None and identity["finished"] and (path / "result.json").exists()


def _lock(path: Path) -> BaseFileLock:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = locks.acquire(path / ".lock", _LOCK_SECONDS)
    except Timeout:
        raise InputError(
            f"Another job is running in {path}. Wait for it, stop it, or choose another output_dir."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot use {path} as output_dir ({error}). Choose a folder that you can write to.") from None
    if locks.is_lease(lock):
        _warn_of_lease()
    return lock


@cache  # once, however many questions a job asks
def _warn_of_lease() -> None:
    _log.warning(
        "The output folder's file system has no flock, so a heartbeat file keeps other jobs out. It is a weaker "
        "guard: do not start two jobs in one output_dir."
    )


def _read_identity(path: Path) -> dict[str, Any] | None:
    file = path / "job.json"
    if not file.is_file():
        return None
    with suppress(ValueError, TypeError, KeyError):
        identity = json.loads(file.read_bytes())
        if identity["format_version"] == FORMAT_VERSION and {"finished", "data", "config"} <= identity.keys():
            return identity
    raise InputError(f"{file} is damaged, or is not from this version of mine. Choose another output_dir.")


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = sorted(old.keys() | new.keys())
        return [line for name in names for line in _differences(old.get(name), new.get(name), f"{key}.{name}")]
    return [] if old == new else [f"{key[1:]} was {json.dumps(old)} and is now {json.dumps(new)}"]
