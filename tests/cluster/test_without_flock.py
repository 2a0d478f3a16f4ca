"""A file system that refuses flock, as Lustre (ENOSYS) and NFS without its lock daemon (ENOLCK) do."""

import errno
import fcntl
import os
import signal
import socket
import time
from functools import partial

import pytest
from filelock import Timeout

from mine import locks
from mine.errors import InputError
from mine.jobs.folder import claim
from mine.tracking.record import Record
from mine.tracking.tracker import Tracker
from tests.end_to_end.processes import SMALL, Train, Tripwire, numbers, statuses


def refuse_flock(number, patch=setattr):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    patch(fcntl, "flock", flock)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def _no_flock(request, monkeypatch):
    refuse_flock(request.param, monkeypatch.setattr)


def test_a_killed_job_resumes_to_the_same_number(tmp_path):
    job = [*SMALL, "checkpoint_seconds=0"]
    no_flock, kill = partial(refuse_flock, errno.ENOLCK), Tripwire("os.rename", "fit.ckpt", 20, signal.SIGKILL)
    Train(tmp_path, *job, "output_dir=out", prepare=no_flock, tripwire=kill).ends_with(-signal.SIGKILL)
    output = Train(tmp_path, *job, "output_dir=out", prepare=no_flock).ends_with(0)
    Train(tmp_path, *SMALL, "output_dir=whole").ends_with(0)

    assert output.count("has no flock") == 1
    assert statuses(tmp_path / "out") == ["RUNNING", "RUNNING", "FINISHED"]
    assert numbers(tmp_path / "out") == numbers(tmp_path / "whole")


@pytest.mark.usefixtures("_no_flock")
def test_a_live_job_is_told_from_one_that_has_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE_OFFLINE", "1")
    tracker = Tracker(tmp_path, "trial", None, {})
    assert not Record(tmp_path).job_has_ended()
    tracker.close("FINISHED")
    assert Record(tmp_path).job_has_ended()


@pytest.mark.usefixtures("_no_flock")
def test_refused_input_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="too few rows"), claim(tmp_path / "out", {}, "data"):
        raise InputError("too few rows")
    assert not list(tmp_path.iterdir())


def test_another_machines_lease_holds_while_it_is_touched_and_no_longer(tmp_path, monkeypatch):
    refuse_flock(errno.ENOSYS, monkeypatch.setattr)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    path, lease = tmp_path / "job.lock", tmp_path / "job.lock.lease"
    held = locks.acquire(path, 0)
    theirs = lease.read_text().replace(socket.gethostname(), "another-node")
    assert "another-node" in theirs
    with pytest.raises(Timeout):
        locks.acquire(path, 0.1)
    held.release()

    lease.write_text(theirs)
    with pytest.raises(Timeout):
        locks.acquire(path, 0)
    os.utime(lease, (time.time() - 60,) * 2)
    locks.acquire(path, 0).release()
