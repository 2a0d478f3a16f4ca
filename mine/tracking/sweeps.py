"""Group a sweep's runs, which come from separate processes, under one parent run."""

import hashlib
import json
import tempfile
from collections import Counter
from pathlib import Path, PurePath

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Run, ViewType

from mine.tracking import labels
from mine.tracking.amend import SWEEP_ENDED_TAG
from mine.tracking.description import describe

PARENT_TAG, SWEEP_TAG = "mlflow.parentRunId", "mine.sweep_key"
PAGE = 1000  # runs in one answer to a search
LONGEST_NAME = 250


def attach(client: MlflowClient, run: Run, sweep: str) -> str:
    """Nest `run` under the parent of `sweep`, and return the parent's id."""
    while True:
        parent = _parent(client, run, sweep)
        client.set_tag(run.info.run_id, PARENT_TAG, parent, synchronous=True)
        if _is_active(client, parent):  # else a sibling has just found an older parent, and deleted this one
            return parent


def update(client: MlflowClient, parent: str) -> None:
    written = None
    while (run := client.get_run(parent)).info.lifecycle_stage == "active":
        jobs = search(client, run.info.experiment_id, PARENT_TAG, parent, ViewType.ALL)
        status, endings = _progress(jobs)
        if (status, endings) == written or not jobs:  # else a sibling has ended while this was written
            return
        ended = [job for job in jobs if job.info.status != "RUNNING" and job.info.lifecycle_stage == "active"]
        advice = [job.data.tags.get(labels.RESUME_TAG, "") for job in jobs[:1] if status == "KILLED"]
        try:
            _name_the_question(client, run, jobs)
            _inherit_datasets(client, run, jobs)
            _summarise(client, run, [endings, *advice], ended)
        finally:
            client.update_run(parent, status) if status == "RUNNING" else client.set_terminated(parent, status)
        written = status, endings


def _progress(jobs: list[Run]) -> tuple[str, str]:
    """The least settled of the jobs' statuses, and how many ended how. A job has no run until it trains."""
    counts = Counter(job.info.status.lower() if job.info.lifecycle_stage == "active" else "deleted" for job in jobs)
    statuses = {name.upper() for name in counts}
    size = max([len(jobs), *(int(job.data.tags.get(labels.SWEEP_SIZE_TAG, 0)) for job in jobs)])
    if absent := size - len(jobs):
        verdicts = {job.data.tags.get(SWEEP_ENDED_TAG) for job in jobs} - {None}
        is_over = verdicts or "KILLED" in statuses
        counts["never trained" if is_over else "not started"] = absent
        statuses |= verdicts if is_over else {"RUNNING"}
    status = next((status for status in ("RUNNING", "KILLED", "FAILED") if status in statuses), "FINISHED")
    return status, f"Of {size:,} jobs: {', '.join(f'{counts[name]:,} {name}' for name in sorted(counts))}."


def _summarise(client: MlflowClient, parent: Run, lead: list[str], ended: list[Run]) -> None:
    from mine.tracking.sweep_summary import summarise  # matplotlib is slow to load, and only a sweep needs it

    with tempfile.TemporaryDirectory(prefix="mine-") as folder:
        table = summarise(ended, _title(ended[0]), Path(folder)) if ended else ""
        files = sorted(path.name for path in Path(folder).iterdir())
        describe(client, parent, lead, labels.as_description(table), files)
        client.log_artifacts(parent.info.run_id, folder)


def _inherit_datasets(client: MlflowClient, parent: Run, jobs: list[Run]) -> None:
    """One for each source, side and set of columns. Their rows may differ, so the digest is the parent's own."""
    inputs = {}
    for used in (used for job in jobs for used in _datasets(job)):
        fields = used.dataset.to_dictionary()
        key = _hash(parent.info.run_id + fields["source"] + fields["schema"])
        digest = labels.digest_of(key, used.tags[0].value) if used.tags else key
        inputs[digest] = DatasetInput(Dataset(**fields | {"digest": digest}), used.tags)
    known = {used.dataset.digest for used in _datasets(parent)}
    if new := [used for digest, used in inputs.items() if digest not in known]:
        client.log_inputs(parent.info.run_id, new)


def _datasets(run: Run) -> list[DatasetInput]:
    return run.inputs.dataset_inputs if run.inputs else []


def search(client: MlflowClient, experiment: str, tag: str, value: str, which: int = ViewType.ACTIVE_ONLY) -> list[Run]:
    """The runs with this tag, from every page. `value` is an id or a hash, never a user's text."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", which, PAGE, page_token=token)
        runs += page
        if not (token := page.token):
            return runs


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _is_active(client: MlflowClient, run_id: str) -> bool:
    return client.get_run(run_id).info.lifecycle_stage == "active"


def _parent(client: MlflowClient, child: Run, sweep: str) -> str:
    """MLflow has no "create unless it exists", so jobs that race each make a parent, and the oldest is kept."""
    experiment, key = child.info.experiment_id, _hash(sweep)

    def candidates() -> list[str]:
        runs = search(client, experiment, SWEEP_TAG, key)
        return [run.info.run_id for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id))]

    if not (found := candidates()):
        client.create_run(experiment, child.info.start_time - 1, {SWEEP_TAG: key}, _title(child, sweep))
        found = candidates()
    oldest, *extras = found
    for extra in extras:
        for stray in search(client, experiment, PARENT_TAG, extra):
            client.set_tag(stray.info.run_id, PARENT_TAG, oldest, synchronous=True)
        client.delete_run(extra)
    return oldest


def _title(job: Run, sweep: str = "") -> str:
    keys = ", ".join(json.loads(job.data.tags.get(labels.SWEPT_TAG, "{}")))
    return (f"sweep over {keys}" if keys else f"sweep {PurePath(sweep).name}".strip())[:LONGEST_NAME]


def _name_the_question(client: MlflowClient, parent: Run, jobs: list[Run]) -> None:
    """If all runs share it. A name that the user gave stays."""
    title, questions = _title(jobs[0]), {job.data.tags.get(labels.QUESTION_TAG, "") for job in jobs}
    name = ", ".join([*questions, title]) if len(questions) == 1 and all(questions) else title
    if parent.info.run_name.endswith(title) and parent.info.run_name != name and len(name) <= LONGEST_NAME:
        client.update_run(parent.info.run_id, name=name)
