"""Bring an MLflow run up to date with a local record.

The run's tags say which record it copies and how much of it has arrived. So sending is safe to repeat, from any
machine and to any number of stores. Only `upload_process` and `sync` import this, in processes of their own.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, ViewType

from mine import locks
from mine.errors import InputError
from mine.tracking import sweeps
from mine.tracking.embedded import artifact_root, ensure_store
from mine.tracking.record import Event, Record
from mine.tracking.store import sqlite_path

RECORD_TAG, SENT_TAG, REASON_TAG = "mine.record", "mine.lines_sent", "status_reason"
LONGEST_KEY, LONGEST_VALUE = 250, 5000  # within MLflow's limits
VANISHED = "The job ended without closing its run: it was killed, ran out of memory, or its machine stopped."


class MlflowWriter:
    """A connection to one store."""

    def __init__(self, uri: str) -> None:
        self.database = sqlite_path(uri)
        if self.database:
            ensure_store(self.database)
        self.client = MlflowClient(uri)

    def send(self, folder: Path) -> tuple[str, str]:
        """Send what MLflow lacks of the record in `folder`. Returns the run's id and its status."""
        record = Record(folder)
        if not record.size():
            raise InputError(f"There is no record at {record.path}.")
        with _sending_lock(record):
            ended = record.job_has_ended()  # before reading, or a job that ends in between would look killed
            header, events = record.read()
            if header is None:
                raise InputError(f"{record.path} is damaged: its first line is missing.")
            run = self._find_or_create(folder, header)
            ending = _ending(events or [header], ended)
            if run.info.lifecycle_stage == "active":  # a run that its user deleted stays deleted
                try:
                    self._send_events(run, folder, header, events)
                finally:  # an artifact store that refuses a file must not leave the status untrue
                    self._send_status(run, ending, header["sweep"])
            return run.info.run_id, ending["status"]

    def _experiment_id(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            location = artifact_root(self.database) if self.database else None
            tags = {"mlflow.experimentKind": "custom_model_development"}  # or the dashboard opens its GenAI view
            try:
                return self.client.create_experiment(name, location, tags)
            except MlflowException:
                experiment = self.client.get_experiment_by_name(name)  # another job may have been quicker
                if experiment is None:
                    raise
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"The experiment {name!r} was deleted. Restore it with `mlflow experiments restore "
                f"-x {experiment.experiment_id}`, or give new runs another tracking.experiment."
            )
        return experiment.experiment_id

    def _find_or_create(self, folder: Path, header: Event) -> Run:
        experiment = self._experiment_id(header["experiment"])
        found = self.client.search_runs([experiment], f"tags.`{RECORD_TAG}` = '{header['id']}'", ViewType.ALL)
        if found:
            return found[0]
        tags = {_key(name): _text(value) for name, value in header["tags"].items()} | {RECORD_TAG: header["id"]}
        if header["parent"] and Record(parent := (folder / header["parent"]).resolve()).size():
            tags[sweeps.PARENT_TAG] = self.send(parent)[0]
        return self.client.create_run(experiment, header["time"], tags, header["run_name"][:LONGEST_KEY])

    def _send_events(self, run: Run, folder: Path, header: Event, events: list[Event]) -> None:
        run_id, sent = run.info.run_id, run.data.tags.get(SENT_TAG)
        if sent is None:
            params = [Param(name, value) for name, value in dict(_flatten(header["params"])).items()]
            self.client.log_batch(run_id, params=params, synchronous=True)
        news = events[int(sent or 0) :]
        if metrics := [metric for event in news for metric in _metrics(event)]:
            self.client.log_batch(run_id, metrics, synchronous=True)  # MLflow ignores an exact repeat
        for name, value in {name: value for event in news for name, value in event.get("tags", {}).items()}.items():
            self.client.set_tag(run_id, _key(name), _text(value), synchronous=True)
        if sent is None:
            self.client.log_dict(run_id, header["params"], "config.yaml")
        for name in dict.fromkeys(name for event in news for name in event.get("artifacts", ())):
            if (folder / name).is_file():
                self.client.log_artifact(run_id, str(folder / name))
        if news or sent is None:
            self.client.set_tag(run_id, SENT_TAG, len(events), synchronous=True)

    def _send_status(self, run: Run, ending: Event, sweep: str | None) -> None:
        run_id, status = run.info.run_id, ending["status"]
        if ending["reason"]:
            self.client.set_tag(run_id, REASON_TAG, _text(ending["reason"]), synchronous=True)
        elif REASON_TAG in run.data.tags:
            self.client.delete_tag(run_id, REASON_TAG)
        if status != "RUNNING":
            self.client.set_terminated(run_id, status, ending["time"])
        elif run.info.status != status:
            self.client.update_run(run_id, status)
        if sweep and (status != "RUNNING" or run.info.status != status or sweeps.PARENT_TAG not in run.data.tags):
            sweeps.attach(self.client, run, sweep)


def _sending_lock(record: Record) -> ExitStack:
    """One sender at a time, or two of them could each create the run."""
    held = ExitStack()
    if os.access(record.path.parent, os.W_OK):
        held.callback(locks.acquire(record.path.with_name("send.lock"), seconds=60).release)
    return held


def _ending(events: list[Event], job_has_ended: bool) -> Event:
    last = next((event for event in reversed(events) if "status" in event), {"status": "RUNNING", "reason": None})
    if last["status"] == "RUNNING" and job_has_ended:
        return {"status": "KILLED", "reason": VANISHED, "time": events[-1]["time"]}
    return last


def _metrics(event: Event) -> Iterator[Metric]:
    for name, value in event.get("metrics", {}).items():
        # MLflow would store infinity as 1.8e308, which looks like a number.
        yield Metric(_key(name), value if math.isfinite(value) else math.nan, event["time"], event["step"])


def _flatten(params: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in params.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield _key(prefix + name), _text(value)


def _key(name: str) -> str:
    """MLflow takes only plain characters in a key, and only keys that are tidy relative paths."""
    parts = re.sub(r"[^\w./ -]", "_", name[:LONGEST_KEY], flags=re.ASCII).split("/")
    return "/".join(filter(None, (part.lstrip(".") for part in parts))) or "_"


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()[:LONGEST_VALUE]  # a file's name need not be valid Unicode
