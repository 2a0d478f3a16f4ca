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
from mine.formats.job import FORMAT, Job, reconcile

_LOCK_SECONDS = 2  # the ranks of a job that was just killed need a moment to follow it
# These say how a file is spelt. A job may need one to go on, and the fingerprint tells if the values are the same.
_DIALECT_KEYS = ("data.encoding", "data.delimiter", "data.decimal", "data.header")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobFolder:
    path: Path
    job: Job
    config: dict[str, Any]  # to run with: the live one, with later keys pinned to what the job began with

    def write(self, finished: bool) -> None:
        record = {"format_version": FORMAT.version, **self.job.model_dump(), "finished": finished}
        write_atomically(self.path / "job.json", json.dumps(record, indent=2).encode())


def _open(path: Path, config: dict[str, Any], data: str) -> JobFolder:
    """Refuses a folder that holds another job's work."""
    job, has_result = _read_job(path), (path / "result.json").exists()
    if job is None:
        if has_result or (path / "checkpoints").exists():
            raise InputError(f"{path} holds results of unknown origin. Choose another output_dir.")
        return JobFolder(path, Job(finished=False, data=data, config=config), config)
    held = f"{path} holds {'a finished' if has_result else 'an unfinished'} run"
    fix = "Choose another output_dir, or delete that folder to start again."
    stored, config = reconcile(job.config, config)
    if changes := _differences(stored, config):
        raise InputError(f"{held} with a different config: {'; '.join(changes)}. {fix}")
    if job.data != data:
        reading = f", or is read otherwise (see {', '.join(_DIALECT_KEYS)})" * ("encoding" in config.get("data", ()))
        raise InputError(f"{held} on different data: the input has changed since{reading}. {fix}")
    return JobFolder(path, job, config)


@contextmanager
def claim(path: Path, config: dict[str, Any], data: str) -> Iterator[JobFolder]:
    """Hold the folder for this job. If the job turns out to have bad input, nothing that was made here is left."""
    if is_finished(path):  # nothing will be written, so it may be read-only
        yield _open(path, config, data)
        return
    new_folders = [each for each in (path, *path.parents) if not each.exists()]
    lock = _lock(path)
    is_new = False
    try:
        folder = _open(path, config, data)
        if is_new := not (path / "job.json").exists():
            folder.write(finished=False)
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
    job = _read_job(path)
    return job is not None and job.finished and (path / "result.json").exists()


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


def _read_job(path: Path) -> Job | None:
    file = path / "job.json"
    if not file.is_file():
        return None
    with suppress(ValueError, TypeError, KeyError):
        record = json.loads(file.read_bytes())
        return Job(**FORMAT.migrate(record, record.pop("format_version"), file))
    raise InputError(f"{file} is damaged, or is not from this version of mine. Choose another output_dir.")


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = sorted(old.keys() | new.keys())
        return [line for name in names for line in _differences(old.get(name), new.get(name), f"{key}.{name}")]
    if old == new or key[1:] in _DIALECT_KEYS:
        return []
    return [f"{key[1:]} was {json.dumps(old)} and is now {json.dumps(new)}"]
