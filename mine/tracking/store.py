"""Where runs go, and how to speak of a store without its credentials. Imports no MLflow."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mine.errors import InputError

# Relative on purpose: the name of the current folder may hold characters that mean something in a URI.
EMBEDDED_URI = "sqlite:///mlruns/mlflow.db"
DEFAULT_EXPERIMENT = "mine"

RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
# Wherever we import MLflow, unless the user has set them. A job must not wait for retries, and sends again anyway.
MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    RETRIES: "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or EMBEDDED_URI


def destination(experiment: str | None) -> dict[str, Any]:
    """Fields of a record's header. They are fixed when a job starts, since another shell may send it."""
    return {
        "experiment": experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT,
        "experiment_is_explicit": experiment is not None,
        "experiment_id": os.environ.get("MLFLOW_EXPERIMENT_ID") or None,
        "run_id": os.environ.get("MLFLOW_RUN_ID") or None,
    }


def existing_store() -> str:
    """Its URI, for reading. MLflow would make an empty store where there is none."""
    uri = tracking_uri()
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(
            f"There are no runs at {database.resolve()}. Work in the folder where you trained, or set "
            "MLFLOW_TRACKING_URI."
        )
    # MLflow keeps a connection for each URI, so a relative one would go on to mean the first folder that used it.
    absolute = f"sqlite:///{Path.cwd()}/mlruns/mlflow.db"
    return absolute if uri == EMBEDDED_URI and not {"?", "%"} & set(absolute) else uri


@contextmanager
def mlflow_defaults(**others: str) -> Iterator[None]:
    """MLflow takes its settings from the environment, which is the caller's again afterwards."""
    unset = {name: value for name, value in (MLFLOW_DEFAULTS | others).items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def is_offline() -> bool:
    return os.environ.get("MINE_OFFLINE", "").lower() not in ("", "0", "false", "no")


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0]))


def public_uri(uri: str) -> str:
    """`uri` without its user, password and query."""
    return uri if sqlite_path(uri) else re.sub(r"://.*@", "://", uri).partition("?")[0]


def without_credentials(text: str) -> str:
    """`text` without the user and password of any URI in it."""
    return re.sub(r"://[^\s/]*@", "://", text)


def innermost(error: BaseException) -> BaseException:
    return innermost(error.__context__) if isinstance(error.__context__, Exception) else error


def describe_error(error: BaseException, uri: str) -> str:
    """One short line on what went wrong at `uri`. Libraries quote parts of a URI, so each secret part is masked."""
    if is_server(uri):  # the innermost error says "Connection refused"; those around it say it at length
        error = innermost(error)
    text = without_credentials(str(error) or type(error).__name__)
    if not sqlite_path(uri):
        login, _, address = uri.partition("://")[2].rpartition("@")
        password = login.partition(":")[2] or login
        secrets = [password, *re.split(r"[/?#@]", password), *re.findall(r"=([^&]+)", address)]
        for secret in filter(None, secrets + [unquote(secret) for secret in secrets]):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return " ".join(text.split())[:300]
