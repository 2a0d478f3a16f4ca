"""Which experiment a record goes to, and which run if one was made for it."""

import json
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run

from mine.errors import InputError
from mine.tracking.record import Event
from mine.tracking.view import VIEW_TAG, view

_FIX = "To send the run elsewhere, give mine-sync --experiment NAME."


def locate(client: MlflowClient, header: Event, artifact_root: str | None) -> tuple[str, Run | None]:
    """The experiment's id, and the run of MLFLOW_RUN_ID unless tracking.experiment leads away from it."""
    run_id, experiment_id = header.get("run_id"), header.get("experiment_id")
    if header.get("experiment_is_explicit") or not (run_id or experiment_id):
        experiment_id = _active(_named(client, header["experiment"], artifact_root))
        run = run_id and _if_exists(client.get_run, run_id)
        return experiment_id, run if run and run.info.experiment_id == experiment_id else None
    if run_id:
        run = _if_exists(client.get_run, run_id)
        if run is None or run.info.lifecycle_stage != "active":
            raise InputError(f"MLFLOW_RUN_ID was {run_id!r}, and this store has no such run. {_FIX}")
        return run.info.experiment_id, run
    if experiment := _if_exists(client.get_experiment, experiment_id):
        return _active(experiment), None
    raise InputError(f"MLFLOW_EXPERIMENT_ID was {experiment_id!r}, and this store has no such experiment. {_FIX}")


def _if_exists(get: Any, key: Any) -> Any:
    try:
        return get(key)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


def _named(client: MlflowClient, name: str, artifact_root: str | None) -> Any:
    if client.tracking_uri.startswith("databricks") and not name.startswith("/"):
        raise InputError(f"Databricks wants an experiment's name to be a path, as in /Shared/{name}. {_FIX}")
    if experiment := client.get_experiment_by_name(name):
        return experiment
    # Without the kind, the dashboard opens its GenAI view.
    tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: json.dumps(view())}
    try:
        return client.get_experiment(client.create_experiment(name, artifact_root, tags))
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # another job was quicker
            return experiment
        raise


def _active(experiment: Any) -> str:
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {experiment.name!r} was deleted. Restore it with `mlflow experiments restore "
            f"-x {experiment.experiment_id}`, or give new runs another tracking.experiment. {_FIX}"
        )
    return experiment.experiment_id
