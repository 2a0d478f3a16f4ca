"""Keep MLflow up to date while a job trains: `Uploader` starts a process that runs `follow`.

There MLflow's import and its time-outs cost training nothing, it cannot change the caller's logging or environment,
and it can still mark a run as killed after `kill -9`. The job names folders, and is told how sending them goes.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from mine.tracking.record import Record
from mine.tracking.store import MLFLOW_DEFAULTS, describe_error, sqlite_path, tracking_uri

STARTUP_SECONDS = 90.0  # to import MLflow and build a new store, on a crowded machine
SERVER_PATIENCE, SQLITE_PATIENCE = 5.0, 20.0  # seconds; jobs that share a SQLite file queue for it
SECONDS_BETWEEN_ROUNDS, SECONDS_FOR_JOB_TO_DIE, SECONDS_TO_OUTLIVE_JOB = 2.0, 15.0, 30.0
RACES_TO_LOSE = 5
T = TypeVar("T")


class Report(NamedTuple):
    """The latest news of one record: its run, how many of its bytes have arrived, and why the rest have not."""

    run_id: str | None = None
    size: int = 0
    error: str | None = None


class Uploader:
    """One process, shared by all the runs that this one sends to one store. It ends when `connection` closes."""

    def __init__(self, uri: str) -> None:
        self.uri, self._home = uri, Path.cwd()
        self._reports: dict[Path, Report] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self.connection: Connection
        self._trouble: str | None = None  # while this is set, nobody waits

    def watch(self, folder: Path) -> None:
        """Start to follow a record, forgetting any earlier run in the same folder."""
        self._send(folder)
        self._receive()
        self._reports.pop(folder, None)

    def news(self, folder: Path) -> Report:
        self._receive()
        report = self._reports.get(folder, Report())
        return report._replace(error=report.error or self._trouble)

    def wait(self, folder: Path, until: Callable[[Report], bool]) -> Report:
        """Wait for `until` to hold, but not on a store that has failed or has been silent too long."""
        if not until(self.news(folder)):
            self._send(folder)
        if not (self._has_started or self._trouble):
            self.connection.poll(STARTUP_SECONDS)
        while not (until(report := self.news(folder)) or report.error):
            if not self.connection.poll(SQLITE_PATIENCE if sqlite_path(self.uri) else SERVER_PATIENCE):
                self._trouble = "it does not answer in time"
        return report

    def flush(self, folder: Path) -> str | None:
        """Wait for the whole record to arrive. Returns why it has not, if so."""
        size = Record(folder).size()
        report = self.wait(folder, lambda report: report.size >= size)
        return report.error if report.size < size else None

    def _send(self, folder: Path) -> None:
        try:
            if self.process is None or self.process.poll() is not None:
                self._start()
            self.connection.send(folder)
        except OSError as error:
            self._trouble = f"the process that sends to it failed: {error}"

    def _start(self) -> None:
        self._has_started, self._trouble = False, None
        # The URI is no argument, which other users could read.
        ours = {"MLFLOW_TRACKING_URI": self.uri, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self.connection, other_end = Pipe()
        with other_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.follow()"],
                stdin=other_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=self._home,
                env=MLFLOW_DEFAULTS | dict(os.environ) | ours,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def _receive(self) -> None:
        try:
            while self.process and self.connection.poll():
                (folder, fields), self._has_started = self.connection.recv(), True
                self._reports[folder] = self._reports.get(folder, Report())._replace(**fields)
                if "size" in fields:
                    self._trouble = None
        except (EOFError, OSError):
            self._trouble = self._trouble or "the process that sends to it has ended"


_UPLOADERS: dict[tuple[str, Path, int], Uploader] = {}


def uploader_for(uri: str) -> Uploader:
    key = (uri, Path.cwd(), os.getpid())  # a URI can be relative, and a forked child needs a process of its own
    return _UPLOADERS.setdefault(key, Uploader(uri))


def follow() -> None:
    """Send each named record whenever it has grown, until its run ends, and once more when the job has gone."""
    # A scheduler signals every process of a job, and this one has yet to say that the job was stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    job, uri = Connection(sys.stdin.fileno()), tracking_uri()
    requests: SimpleQueue[Path | None] = SimpleQueue()
    threading.Thread(target=_listen, args=[job, requests], daemon=True).start()
    from mine.tracking.mlflow_writer import MlflowWriter

    writer = MlflowWriter(uri)
    watched: dict[Path, dict[str, Any]] = {}  # what the job was last told of each

    def tell(folder: Path, **fields: Any) -> None:
        if not fields.items() <= watched[folder].items():  # an idle job reads nothing, and repeats fill its buffer
            watched[folder] |= fields
            with suppress(OSError):  # the job has gone
                job.send((folder, fields))

    def send(folder: Path) -> None:
        size = Record(folder).size()
        try:
            _, status = despite_races(lambda: writer.send(folder, on_run=lambda run_id: tell(folder, run_id=run_id)))
        except Exception as error:
            tell(folder, error=describe_error(error, uri))
        else:
            tell(folder, size=size, error=None)
            if status != "RUNNING" and size == Record(folder).size():
                del watched[folder]

    with suppress(Exception):  # the first attempt to send meets the same error, and reports it
        writer.client  # noqa: B018 (slow local work, which the job must not take for a store that does not answer)
    with suppress(OSError):
        job.send((None, {}))
    while True:
        with suppress(Empty):
            folder = requests.get(timeout=SECONDS_BETWEEN_ROUNDS)
            while folder is not None:
                watched[folder] = {}
                folder = requests.get_nowait()
            break
        for folder in [folder for folder, told in watched.items() if told.get("size") != Record(folder).size()]:
            send(folder)
    # A dying job's connection can close before its locks are freed, and a run sent in between would stay RUNNING.
    deadline = time.monotonic() + SECONDS_FOR_JOB_TO_DIE
    for folder in list(watched):
        Record(folder).job_has_ended(within_seconds=max(0.0, deadline - time.monotonic()))
        send(folder)
    os._exit(0)  # without waiting for MLflow's threads


def despite_races(send: Callable[[], T]) -> T:
    """MLflow looks for a row and then inserts it, so of two jobs that write the same one, the slower is refused.

    A sweep's jobs share a parent run and datasets. The next attempt finds the row there.
    """
    from mlflow import MlflowException

    for _ in range(RACES_TO_LOSE):
        try:
            return send()
        except MlflowException as error:
            if error.get_http_status_code() != HTTPStatus.BAD_REQUEST:
                raise
    return send()


def _listen(job: Connection, requests: SimpleQueue[Path | None]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(job.recv())
    requests.put(None)
    time.sleep(SECONDS_TO_OUTLIVE_JOB)
    os._exit(1)
