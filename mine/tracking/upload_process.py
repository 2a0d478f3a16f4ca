"""The process that sends records to MLflow while a job trains. `Uploader` starts it.

Each line of its input names a folder to send now, and to watch until its run ends. It prints a line once it has
started, and one after each attempt. When its input closes, even because the job was killed, it sends once more.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from mine.tracking.record import Record
from mine.tracking.store import describe_error, sqlite_path, tracking_uri

if TYPE_CHECKING:
    from mine.tracking.mlflow_writer import MlflowWriter

SECONDS_BETWEEN_ROUNDS = 2.0
SECONDS_FOR_JOB_TO_DIE = 15.0
SECONDS_TO_OUTLIVE_JOB = 30.0


class UploadProcess:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.writer: MlflowWriter | None = None
        self.watched: dict[str, int | None] = {}  # folder -> the size of its record when it was last sent
        self.requests: SimpleQueue[str | None] = SimpleQueue()
        self.reports = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what libraries print is no report

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._prepare()
        while self._take_requests():
            for folder, sent in list(self.watched.items()):
                if sent != Record(Path(folder)).size():
                    self._send(folder)
        self._send_once_more()

    def _send_once_more(self) -> None:
        """A dying job's pipe can close before its locks are freed, and a run sent in between would stay RUNNING."""
        deadline = time.monotonic() + SECONDS_FOR_JOB_TO_DIE
        for folder in list(self.watched):
            Record(Path(folder)).job_has_ended(within_seconds=max(0.0, deadline - time.monotonic()))
            self._send(folder)

    def _listen(self) -> None:
        for line in sys.stdin:
            self.requests.put(json.loads(line))
        self.requests.put(None)
        threading.Timer(SECONDS_TO_OUTLIVE_JOB, os._exit, [1]).start()

    def _prepare(self) -> None:
        """Do the slow local work first, so that the job can tell it from a store that does not answer."""
        from mine.tracking import mlflow_writer

        if database := sqlite_path(self.uri):
            with suppress(Exception):  # the first attempt to send meets the same error, and reports it
                mlflow_writer.ensure_store(database)
        self._report()

    def _take_requests(self) -> bool:
        """Returns whether the job is still there to make more."""
        try:
            request = self.requests.get(timeout=SECONDS_BETWEEN_ROUNDS)
            while request is not None:
                self.watched[request] = None
                request = self.requests.get_nowait()
        except Empty:
            return True
        return False

    def _send(self, folder: str) -> None:
        from mine.tracking.mlflow_writer import MlflowWriter

        size = Record(Path(folder)).size()
        try:
            self.writer = self.writer or MlflowWriter(self.uri)
            run_id, status = self.writer.send(Path(folder))
        except Exception as error:
            self._report(folder=folder, error=describe_error(error, self.uri))
            return
        self.watched[folder] = size
        if status != "RUNNING" and size == Record(Path(folder)).size():
            del self.watched[folder]
        self._report(folder=folder, error=None, run_id=run_id, size=size)

    def _report(self, **fields: Any) -> None:
        with suppress(OSError):  # the job has gone
            os.write(self.reports, json.dumps(fields).encode() + b"\n")


if __name__ == "__main__":
    # A scheduler signals every process of a job, and this one has yet to say that the job was stopped.
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    try:
        UploadProcess(tracking_uri()).serve()
    finally:
        os._exit(0)  # without waiting for the timer, or for MLflow's threads
