"""Group a sweep's runs, which come from separate processes, under one parent run."""

import hashlib
from pathlib import PurePath

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run

PARENT_TAG, SWEEP_TAG = "mlflow.parentRunId", "mine.sweep_key"


def attach(client: MlflowClient, run: Run, sweep: str) -> None:
    """Nest `run` under the parent of `sweep`, whose status is then the least settled of its children's."""
    experiment = run.info.experiment_id
    parent = _parent(client, experiment, sweep)
    client.set_tag(run.info.run_id, PARENT_TAG, parent, synchronous=True)
    try:
        _update_status(client, experiment, parent)
    except MlflowException:
        if client.get_run(parent).info.lifecycle_stage == "active":
            raise
        attach(client, run, sweep)  # a sibling has just found an older parent, and deleted this one


def _update_status(client: MlflowClient, experiment: str, parent: str) -> None:
    written = None
    while (status := _status(client, experiment, parent)) != written:  # a sibling may have ended meanwhile
        if status == "RUNNING":
            client.update_run(parent, status)
        else:
            client.set_terminated(parent, status)
        written = status


def _parent(client: MlflowClient, experiment: str, sweep: str) -> str:
    """MLflow has no "create unless it exists", so jobs that race each make a parent, and the oldest is kept."""
    key = hashlib.sha256(sweep.encode(errors="replace")).hexdigest()[:32]  # the user's text stays out of the query

    def candidates() -> list[str]:
        runs = client.search_runs([experiment], f"tags.`{SWEEP_TAG}` = '{key}'")
        return [run.info.run_id for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id))]

    if not (found := candidates()):
        client.create_run(experiment, tags={SWEEP_TAG: key}, run_name=f"sweep {PurePath(sweep).name}"[:250])
        found = candidates()
    oldest, *extras = found
    for extra in extras:
        for child in _children(client, experiment, extra):
            client.set_tag(child.info.run_id, PARENT_TAG, oldest, synchronous=True)
        client.delete_run(extra)
    return oldest


def _children(client: MlflowClient, experiment: str, parent: str) -> list[Run]:
    return client.search_runs([experiment], f"tags.`{PARENT_TAG}` = '{parent}'")


def _status(client: MlflowClient, experiment: str, parent: str) -> str:
    statuses = {child.info.status for child in _children(client, experiment, parent)}
    return next((status for status in ("RUNNING", "KILLED", "FAILED") if status in statuses), "FINISHED")
