"""Group a sweep's runs, which come from separate processes, under one parent run."""

import hashlib
import json
import tempfile
from pathlib import Path, PurePath

from mlflow import MlflowClient
from mlflow.entities import Run

from mine.tracking.labels import DESCRIPTION_TAG, QUESTION_TAG, SWEPT_TAG, as_description

PARENT_TAG, SWEEP_TAG = "mlflow.parentRunId", "mine.sweep_key"
TABLE_HEADING = "The runs of the sweep, plotted in sweep.png under Artifacts:"
PAGE = 1000  # runs in one answer to a search
LONGEST_NAME, LONGEST_SUMMARY = 250, 4000


def attach(client: MlflowClient, run: Run, sweep: str) -> str:
    """Nest `run` under the parent of `sweep`, and return the parent's id."""
    while True:
        parent = _parent(client, run, sweep)
        client.set_tag(run.info.run_id, PARENT_TAG, parent, synchronous=True)
        if _is_active(client, parent):  # else a sibling has just found an older parent, and deleted this one
            return parent


def update(client: MlflowClient, parent: str) -> None:
    """The parent's status is the least settled of its children's, and its summary has those that have ended."""
    from mine.tracking import sweep_summary  # matplotlib is slow to load, and only a sweep needs it

    written = None
    while (run := client.get_run(parent)).info.lifecycle_stage == "active":
        jobs = children(client, run.info.experiment_id, parent)
        statuses = {job.info.status for job in jobs}
        status = next((status for status in ("RUNNING", "KILLED", "FAILED") if status in statuses), "FINISHED")
        ended = [job for job in jobs if job.info.status != "RUNNING"]
        if (status, len(ended)) == written:  # a sibling may have ended while this was written
            return
        if status == "RUNNING":
            client.update_run(parent, status)
        else:
            client.set_terminated(parent, status)
        if ended:
            keys = list(json.loads(jobs[0].data.tags.get(SWEPT_TAG, "{}")))
            _name_the_question(client, run, {job.data.tags.get(QUESTION_TAG, "") for job in jobs}, keys)
            with tempfile.TemporaryDirectory(prefix="mine-") as folder:
                table = sweep_summary.summarise(ended, _title(keys), Path(folder))
                _describe(client, run, as_description(table)[:LONGEST_SUMMARY])
                client.log_artifacts(parent, folder)
        written = status, len(ended)


def search(client: MlflowClient, experiment: str, tag: str, value: str) -> list[Run]:
    """The runs with this tag, from every page. `value` is an id or a hash, never a user's text."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", max_results=PAGE, page_token=token)
        runs += page
        if not (token := page.token):
            return runs


def children(client: MlflowClient, experiment: str, parent: str) -> list[Run]:
    return search(client, experiment, PARENT_TAG, parent)


def _is_active(client: MlflowClient, run_id: str) -> bool:
    return client.get_run(run_id).info.lifecycle_stage == "active"


def _parent(client: MlflowClient, child: Run, sweep: str) -> str:
    """MLflow has no "create unless it exists", so jobs that race each make a parent, and the oldest is kept."""
    experiment, key = child.info.experiment_id, hashlib.sha256(sweep.encode(errors="replace")).hexdigest()[:32]

    def candidates() -> list[str]:
        runs = search(client, experiment, SWEEP_TAG, key)
        return [run.info.run_id for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id))]

    if not (found := candidates()):
        keys = list(json.loads(child.data.tags.get(SWEPT_TAG, "{}")))
        name = _title(keys) if keys else f"sweep {PurePath(sweep).name}"
        client.create_run(experiment, child.info.start_time - 1, {SWEEP_TAG: key}, name[:LONGEST_NAME])
        found = candidates()
    oldest, *extras = found
    for extra in extras:
        for stray in children(client, experiment, extra):
            client.set_tag(stray.info.run_id, PARENT_TAG, oldest, synchronous=True)
        client.delete_run(extra)
    return oldest


def _title(keys: list[str]) -> str:
    return f"sweep over {', '.join(keys)}"


def _name_the_question(client: MlflowClient, parent: Run, questions: set[str], keys: list[str]) -> None:
    """If all runs share it. A name that the user gave stays."""
    name = ", ".join([*questions, _title(keys)]) if len(questions) == 1 and all(questions) else _title(keys)
    if parent.info.run_name.endswith(_title(keys)) and parent.info.run_name != name and len(name) <= LONGEST_NAME:
        client.update_run(parent.info.run_id, name=name)


def _describe(client: MlflowClient, parent: Run, summary: str) -> None:
    """The table is the block at the description's end. What the user wrote above it stays."""
    notes = parent.data.tags.get(DESCRIPTION_TAG, "").partition(TABLE_HEADING)[0].rstrip()
    text = "\n\n".join(filter(None, [notes, TABLE_HEADING, summary]))
    client.set_tag(parent.info.run_id, DESCRIPTION_TAG, text, synchronous=True)
