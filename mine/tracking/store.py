"""Which MLflow store runs go to, and how to speak of it without its credentials. Imports no MLflow."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote

# Relative on purpose: the name of the current folder may hold characters that mean something in a URI.
EMBEDDED_URI = "sqlite:///mlruns/mlflow.db"

# For the processes that import MLflow, unless the user has set them. Callers retry for themselves, from the record.
MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or EMBEDDED_URI


def mlflow_environment(uri: str) -> dict[str, str]:
    """For a process of ours that imports MLflow. The URI is no argument, which other users could read."""
    own = {"MLFLOW_TRACKING_URI": uri, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return MLFLOW_DEFAULTS | dict(os.environ) | own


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


def describe_error(error: BaseException, uri: str) -> str:
    """One short line on what went wrong at `uri`. Libraries quote parts of a URI, so each secret part is masked."""
    if is_server(uri):  # the innermost error says "Connection refused"; those around it say it at length
        while isinstance(error.__context__, Exception):
            error = error.__context__
    text = without_credentials(str(error) or type(error).__name__)
    if not sqlite_path(uri):
        login, _, address = uri.partition("://")[2].rpartition("@")
        password = login.partition(":")[2] or login
        secrets = [password, *re.split(r"[/?#@]", password), *re.findall(r"=([^&]+)", address)]
        for secret in filter(None, secrets + [unquote(secret) for secret in secrets]):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return " ".join(text.split())[:300]
