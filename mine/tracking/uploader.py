"""The job's side of the `upload_process` process.

MLflow runs in a process of its own. There its import and its time-outs cost training nothing, it cannot change the
caller's logging or environment, and it can still mark a run as killed after `kill -9`.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mine.tracking.store import mlflow_environment, sqlite_path

STARTUP_SECONDS = 90.0  # to import MLflow and build a new store, on a crowded machine
SERVER_PATIENCE, SQLITE_PATIENCE = 5.0, 20.0  # seconds; jobs that share a SQLite file queue for it


@dataclass(frozen=True)
class UploadState:
    """The latest news of one record: its run, how many of its bytes have arrived, and why the rest have not."""

    run_id: str | None = None
    size: int = 0
    error: str | None = None


class Uploader:
    """One upload process, shared by all the runs that this process sends to one store."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._patience = SQLITE_PATIENCE if sqlite_path(uri) else SERVER_PATIENCE
        self._changed = threading.Condition()
        self._states: dict[str, UploadState] = {}
        self._home = Path.cwd()
        self._process: subprocess.Popen[bytes] | None = None
        self._started = False
        self._trouble: str | None = None  # while this is set, nobody waits
        atexit.register(self._close_process)

    def watch(self, folder: Path) -> None:
        """Start to follow a record, forgetting any earlier run in the same folder."""
        with self._changed:
            self._states.pop(str(folder), None)
        self.send(folder)

    def send(self, folder: Path) -> None:
        """Ask for the record to be sent now. Never waits."""
        try:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            assert self._process.stdin
            self._process.stdin.write(json.dumps(str(folder)).encode() + b"\n")
        except OSError as error:
            self._trouble = f"the process that sends to it failed: {error}"

    def news(self, folder: Path) -> UploadState:
        state = self._states.get(str(folder), UploadState())
        return replace(state, error=state.error or self._trouble)

    def wait(self, folder: Path, until: Callable[[UploadState], bool]) -> UploadState:
        """Wait for `until` to hold, but not on a store that has failed, nor longer than its patience."""

        def settled() -> bool:
            state = self.news(folder)
            return until(state) or state.error is not None

        if not until(self.news(folder)):
            self.send(folder)
        with self._changed:
            started = self._changed.wait_for(lambda: self._started or settled(), STARTUP_SECONDS)
            if not (started and self._changed.wait_for(settled, self._patience)):
                self._trouble = "it does not answer in time"
            return self.news(folder)

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mine.tracking.upload_process"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._home,
            env=mlflow_environment(self.uri),
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        with self._changed:
            self._process, self._started, self._trouble = process, False, None
        threading.Thread(target=self._listen, args=[process], daemon=True).start()
        return process

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                report = json.loads(line)
                with self._changed:
                    self._started = True
                    if folder := report.pop("folder", None):
                        self._states[folder] = replace(self._states.get(folder, UploadState()), **report)
                        if report["error"] is None:
                            self._trouble = None
                    self._changed.notify_all()
        process.wait()
        with self._changed:
            if process is self._process:
                self._trouble = "the process that sends to it has ended"
            self._changed.notify_all()

    def _close_process(self) -> None:
        """An idle upload process ends at once. One that is still sending is left to finish."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)


_UPLOADERS: dict[tuple[str, Path, int], Uploader] = {}


def uploader_for(uri: str) -> Uploader:
    key = (uri, Path.cwd(), os.getpid())  # a URI can be relative, and a forked child needs an upload process of its own
    if key not in _UPLOADERS:
        _UPLOADERS[key] = Uploader(uri)
    return _UPLOADERS[key]
