"""Locks between processes, on any file system."""

import errno
import time
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 15.0
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524}  # Linux leaks its own ENOTSUPP, 524


def acquire(path: Path, seconds: float) -> BaseFileLock:
    """Take the lock within `seconds`, or raise filelock's Timeout. Call `release` on what it returns.

    It is the operating system's lock, which even `kill -9` frees. Lustre and some NFS mounts refuse that, and there
    it is a lease: a file that its holder keeps touching. A dead holder's lease is free at once on the same machine.
    From another it has to be watched for LEASE_SECONDS, which is added to the wait.
    """
    lock: BaseFileLock = FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=seconds)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lease = path.with_name(f"{path.name}.lease")
        lock = SoftFileLease(lease, lease_duration=LEASE_SECONDS, thread_local=False)
        lock.acquire(timeout=seconds + LEASE_SECONDS + 1 if seconds or _looks_abandoned(lease) else 0)
    return lock


def is_lease(lock: BaseFileLock) -> bool:
    return isinstance(lock, SoftFileLease)


def _looks_abandoned(lease: Path) -> bool:
    """Only a hint, because two machines' clocks may differ."""
    with suppress(OSError):
        return time.time() - lease.stat().st_mtime > LEASE_SECONDS
    return False
