"""Bring an MLflow run up to date with a local record.

The run's tags say which record it copies and how much of it has arrived. So sending is safe to repeat, from any
machine and to any number of stores. Only `uploader` and `sync` import this, in processes of their own.
"""

import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag, ViewType

from mine import locks
from mine.config.settings import flattened
from mine.errors import InputError
from mine.reporting.summary import wrapped
from mine.storage.critic import FILE_NAME
from mine.tracking import sweeps
from mine.tracking.description import describe
from mine.tracking.destination import locate
from mine.tracking.embedded import artifact_root, ensure_store
from mine.tracking.labels import DESCRIPTION_TAG, QUESTION_TAG, REASON_TAG, RESUME_TAG
from mine.tracking.pyfunc import MODEL_FOLDER, write_model
from mine.tracking.record import Event, Record, last_status
from mine.tracking.store import sqlite_path
from mine.tracking.view import FIRST_CHARTS, answer_tags

RECORD_TAG = "mine.record"
# How many lines have arrived, and of how many the files have too. Without the second tag, the first counts both.
SENT_TAG, FILES_TAG = "mine.lines_sent", "mine.files_sent"
NOTHING = -1  # not even the header
LONGEST_KEY, LONGEST_VALUE = 250, 5000  # within MLflow's limits
LONGEST_REASON = 1500  # in a description
VANISHED = "The job ended without closing its run: it was killed, ran out of memory, or its machine stopped."


class MlflowWriter:
    """A connection to one store. An `experiment` overrules those that the records name."""

    def __init__(self, uri: str, experiment: str | None = None) -> None:
        self.uri, self.database = uri, sqlite_path(uri)
        self._overruled = {"experiment": experiment, "experiment_is_explicit": True} if experiment else {}
        self._stale_sweeps: set[str] = set()

    @cached_property
    def client(self) -> MlflowClient:
        if self.database:
            ensure_store(self.database)
        return MlflowClient(self.uri)

    def send(
        self, folder: Path, update_sweeps: bool = True, on_run: Callable[[str], None] = lambda _: None
    ) -> tuple[str, str]:
        """Send what MLflow lacks of the record in `folder`. Returns the run's id and its status, or DELETED.

        `on_run` gets the id as soon as there is one, since the rest may be slow or fail.
        """
        record = Record(folder)
        if not record.size():
            raise InputError(f"There is no record at {record.path}.")
        with _sending_lock(record):
            ended = record.job_has_ended()  # before reading, or a job that ends in between would look killed
            header, events = record.read()
            if header is None:
                raise InputError(f"{record.path} is damaged: its first line is missing.")
            root = artifact_root(self.database) if self.database else None
            experiment, given = locate(self.client, header | self._overruled, root)
            run = self._find(experiment, header) or self._begin(folder, header, experiment, given)
            on_run(run.info.run_id)
            ending = _ending(events or [header], ended)
            if run.info.lifecycle_stage != "active":  # a run that its user deleted stays deleted
                return run.info.run_id, "DELETED"
            try:
                self._send_values(run, header, events)
                self._send_description(run, header, events, ending)
                self._send_files(run, folder, header, events)
            finally:  # an artifact store that refuses a file must not leave the status untrue
                self._send_status(run, ending)
                if header["sweep"]:
                    self._join_sweep(run, ending["status"], header["sweep"], given)
                if update_sweeps:
                    self.update_sweeps()
            return run.info.run_id, ending["status"]

    def update_sweeps(self) -> None:
        """It reads all runs of a sweep, so whoever sends many calls it once, at the end."""
        for parent in list(self._stale_sweeps):
            sweeps.update(self.client, parent)
            self._stale_sweeps.remove(parent)  # only now, so that a failure is tried again

    def _find(self, experiment: str, header: Event) -> Run | None:
        return next(iter(sweeps.search(self.client, experiment, RECORD_TAG, header["id"], ViewType.ALL)), None)

    def _begin(self, folder: Path, header: Event, experiment: str, given: Run | None) -> Run:
        """The `given` run takes one record. Any further one, and those of a sweep, are nested under it."""
        tags = {_key(name): _text(value) for name, value in header["tags"].items()} | {RECORD_TAG: header["id"]}
        name = _text(header["run_name"])[:LONGEST_KEY]
        if header["parent"] and Record(parent := (folder / header["parent"]).resolve()).size():
            tags[sweeps.PARENT_TAG] = self.send(parent, update_sweeps=False)[0]
        elif given and (header["sweep"] or RECORD_TAG in given.data.tags):
            tags[sweeps.PARENT_TAG] = given.info.run_id
        elif given:
            if header["run_name_is_explicit"]:
                self.client.update_run(given.info.run_id, name=name)
            new = [RunTag(key, value) for key, value in tags.items() if key not in given.data.tags]
            self.client.log_batch(given.info.run_id, tags=new, synchronous=True)
            return self.client.get_run(given.info.run_id)
        return self.client.create_run(experiment, header["time"], tags, name)

    def _send_values(self, run: Run, header: Event, events: list[Event]) -> None:
        run_id, (sent, files_sent) = run.info.run_id, _progress(run)
        if sent >= len(events):
            return
        if sent == NOTHING:  # a param cannot change, and a given run may have some
            params = {_key(name): _text(value) for name, value in flattened(header["params"]).items()}
            new = [Param(key, value) for key, value in params.items() if key not in run.data.params]
            self.client.log_batch(run_id, params=new, synchronous=True)
            if datasets := header.get("datasets"):
                self.client.log_inputs(run_id, [_dataset_input(**dataset) for dataset in datasets])
        news = events[max(sent, 0) :]
        if metrics := self._without_sent_nans(run, [metric for event in news for metric in _metrics(event)]):
            is_estimate = QUESTION_TAG in header["tags"] and any("/" in metric.key for metric in metrics)  # has curves
            if is_estimate and not run.data.metrics:  # the overview lists metrics as they came, so hold the top places
                metrics[:0] = [Metric(name, math.nan, header["time"] - 1, 0) for name in FIRST_CHARTS.values()]
            self.client.log_batch(run_id, metrics, synchronous=True)  # MLflow ignores an exact repeat
        tags = {_key(name): _text(value) for name, value in _latest(news, "tags").items() if name != DESCRIPTION_TAG}
        tags |= answer_tags(_latest(events, "metrics"), _latest(events, "tags"))
        tags |= {FILES_TAG: str(files_sent), SENT_TAG: str(len(events))}
        self.client.log_batch(run_id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)

    def _without_sent_nans(self, run: Run, metrics: list[Metric]) -> list[Metric]:
        """A store from before MLflow 3.16 refuses the whole batch if it repeats a NaN."""
        keys = {metric.key for metric in metrics if math.isnan(metric.value)} & run.data.metrics.keys()
        history = [old for key in keys for old in self.client.get_metric_history(run.info.run_id, key)]
        sent = {(old.key, old.timestamp, old.step) for old in history if math.isnan(old.value)}
        return [new for new in metrics if not (math.isnan(new.value) and (new.key, new.timestamp, new.step) in sent)]

    def _send_description(self, run: Run, header: Event, events: list[Event], ending: Event) -> None:
        tags, metrics, lead = _latest([header, *events], "tags"), _latest(events, "metrics"), []
        if ending["reason"]:
            lead = [wrapped(f"{ending['status'].title()}: {ending['reason'][:LONGEST_REASON]}")]
            lead += [tags[RESUME_TAG]] if RESUME_TAG in tags else []  # unwrapped, to be copied
        elif "p_adjusted" in metrics:
            lead = ["Among the questions of its batch: {nats}, with p = {p}.".format_map(answer_tags(metrics, tags))]
        files = {Path(name).name for event in events for name in event.get("artifacts", ())} & {"questions.csv"}
        describe(self.client, run, lead, tags.get(DESCRIPTION_TAG, ""), sorted(files))

    def _send_files(self, run: Run, folder: Path, header: Event, events: list[Event]) -> None:
        run_id, (_, sent) = run.info.run_id, _progress(run)
        if sent >= len(events):
            return
        if sent == NOTHING:
            self.client.log_dict(run_id, header["params"], "config.yaml")
        news = events[max(sent, 0) :]
        for name in dict.fromkeys(name for event in news for name in event.get("artifacts", ())):
            if (folder / name).is_file():
                self.client.log_artifact(run_id, str(folder / name))
        if (models := [event["model"] for event in news if "model" in event]) and (folder / FILE_NAME).is_file():
            with tempfile.TemporaryDirectory(prefix="mine-") as model:
                write_model(Path(model), folder / FILE_NAME, models[-1], run_id)
                self.client.log_artifacts(run_id, model, MODEL_FOLDER)
        self.client.set_tag(run_id, FILES_TAG, len(events), synchronous=True)

    def _send_status(self, run: Run, ending: Event) -> None:
        run_id, status = run.info.run_id, ending["status"]
        if ending["reason"]:
            self.client.set_tag(run_id, REASON_TAG, _text(ending["reason"]), synchronous=True)
        elif REASON_TAG in run.data.tags:
            self.client.delete_tag(run_id, REASON_TAG)
        if status != "RUNNING":
            self.client.set_terminated(run_id, status, ending["time"])
        elif run.info.status != status:
            self.client.update_run(run_id, status)

    def _join_sweep(self, run: Run, status: str, sweep: str, given: Run | None) -> None:
        is_new = sweeps.PARENT_TAG not in run.data.tags or SENT_TAG not in run.data.tags
        if is_new or status != "RUNNING" or run.info.status != status:
            self._stale_sweeps.add(given.info.run_id if given else sweeps.attach(self.client, run, sweep))


def _progress(run: Run) -> tuple[int, int]:
    sent = int(run.data.tags.get(SENT_TAG, NOTHING))
    return sent, int(run.data.tags.get(FILES_TAG, sent))


def _sending_lock(record: Record) -> ExitStack:
    """One sender at a time, or two of them could each create the run."""
    held = ExitStack()
    if os.access(record.path.parent, os.W_OK):
        held.callback(locks.acquire(record.path.with_name("send.lock"), seconds=60).release)
    return held


def _ending(events: list[Event], job_has_ended: bool) -> Event:
    last = last_status(events)
    if last["status"] == "RUNNING" and job_has_ended:
        return {"status": "KILLED", "reason": VANISHED, "time": events[-1]["time"]}
    return last


def _latest(events: list[Event], kind: str) -> dict[str, Any]:
    return {name: value for event in events for name, value in event.get(kind, {}).items()}


def _metrics(event: Event) -> Iterator[Metric]:
    metrics = event.get("metrics", {})
    if metrics.keys() >= FIRST_CHARTS.keys():
        metrics = metrics | {copy: metrics[name] for name, copy in FIRST_CHARTS.items()}
    for name, value in metrics.items():
        # MLflow would store infinity as 1.8e308, which looks like a number.
        yield Metric(_key(name), value if math.isfinite(value) else math.nan, event["time"], event["step"])


def _dataset_input(name: str, context: str | None = None, **fields: str) -> DatasetInput:
    return DatasetInput(Dataset(_text(name), **fields), [InputTag("mlflow.data.context", context)] if context else [])


def _key(name: str) -> str:
    """MLflow takes only plain characters in a key, and only keys that are tidy relative paths."""
    parts = re.sub(r"[^\w./ -]", "_", name[:LONGEST_KEY], flags=re.ASCII).split("/")
    return "/".join(filter(None, (part.lstrip(".") for part in parts))) or "_"


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()[:LONGEST_VALUE]  # a file's name need not be valid Unicode
