"""Runs each rank of a many-device job as a child process, so that every job starts clean and none can outlive it.

A child's standard input carries one line of JSON, its job; then a signal's number, should the supervisor get one.
It closes when the supervisor dies, even by `kill -9`, and the child ends with it.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mine.cluster import slurm
from mine.cluster.signals import held_back, stop
from mine.cluster.world import detect_launch

_GRACE_SECONDS = 30.0  # ranks that have met end one another; this is for those that never met the one that died


def supervise(module: str, ranks: list[int], job: dict[str, Any]) -> int:
    """Run `python -m module` for each rank, which reads its part with `read_job`. Returns the job's exit code."""
    with tempfile.TemporaryDirectory(prefix="mine-") as scratch:
        meeting, environment = _meeting_point(Path(scratch))
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # so that a user's `_target_` is found there too
        children = {}
        try:
            for rank in ranks:
                command = [sys.executable, "-P", "-m", module]
                with held_back():
                    children[rank] = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=environment)
                _send(children[rank], json.dumps(job | {"rank": rank, "meeting": meeting}))
            return _wait(children)
        finally:
            for child in children.values():
                child.kill()
                child.communicate()


def read_job() -> dict[str, Any]:
    """The child's side: its job, with `rank` and `meeting`, the URL at which the ranks find each other."""
    pipe = os.fdopen(os.dup(0), "rb")  # not sys.stdin, whose lock a waiting thread would hold at shutdown
    job = json.loads(pipe.readline())

    def pass_on_signals() -> None:
        for line in pipe:
            stop.deliver(int(line))
        os._exit(1)

    threading.Thread(target=pass_on_signals, daemon=True, name="supervisor").start()
    return job


def _meeting_point(scratch: Path) -> tuple[str, dict[str, str]]:
    launch = detect_launch()
    if launch is None:  # one machine: a file has no port to race for, and nothing need listen beyond loopback
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        return (scratch / "ranks").as_uri(), {"GLOO_SOCKET_IFNAME": loopback, **os.environ}
    return "env://", {**os.environ, **(slurm.meeting_point() if launch.launcher == "srun" else {})}


def _wait(children: dict[int, subprocess.Popen[bytes]]) -> int:
    deadline, forwarded = float("inf"), False
    while None in (codes := [child.poll() for child in children.values()]) and time.monotonic() < deadline:
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if stop.signal is not None and not forwarded:
            forwarded = True
            for child in children.values():
                _send(child, str(stop.signal.value))
        time.sleep(0.1)
    for rank, code in zip(children, codes, strict=True):
        if code is not None and code < 0:
            print(f"\nRank {rank} was killed by {signal.Signals(-code).name}, so the job ended.", file=sys.stderr)
            return 1
    # 1 is also what a rank says when it only lost another, so a more telling code wins.
    return max(code for code in codes if code is not None)


def _send(child: subprocess.Popen[bytes], line: str) -> None:
    assert child.stdin is not None
    with suppress(BrokenPipeError):  # it has died, which _wait reports
        child.stdin.write(f"{line}\n".encode())
