"""Fetch a file of a run. As for sending, MLflow is imported in a process of its own."""

import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mine.errors import InputError
from mine.tracking.store import describe_error, mlflow_environment, public_uri, sqlite_path, tracking_uri

RUNS_SCHEME = "runs:"
_ADVICE = "Call this from the folder where you trained, or set MLFLOW_TRACKING_URI."


@contextmanager
def downloaded(run_uri: str, name: str) -> Iterator[Path]:
    """A temporary copy of the artifact `name` of `runs:/RUN_ID`, which may go on with /model or /`name`."""
    found, uri = re.fullmatch(rf"runs:/+([\w-]+)(/model)?(/{re.escape(name)})?/?", run_uri), tracking_uri()
    if not found:
        raise InputError(f"{run_uri!r} names no run. Write runs:/RUN_ID, with the id that the dashboard shows.")
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(f"There are no runs at {database.resolve()}. {_ADVICE}")
    with tempfile.TemporaryDirectory(prefix="mine-") as folder:
        command = [sys.executable, "-P", "-m", __name__, found[1], name, folder]
        done = subprocess.run(command, env=mlflow_environment(uri), capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"Cannot fetch {name} of {run_uri} from {public_uri(uri)}: {cause}")
        yield Path(folder, name)


def _download(run_id: str, name: str, folder: str) -> None:
    from mlflow import MlflowClient

    client = MlflowClient()
    if name not in [file.path for file in client.list_artifacts(run_id)]:
        raise InputError("The run has no such file. Name a finished run of one question, not a parent of runs.")
    client.download_artifacts(run_id, name, folder)


if __name__ == "__main__":
    logging.disable()  # MLflow's own messages can quote the URI whole
    try:
        _download(*sys.argv[1:])
    except Exception as error:
        sys.exit(describe_error(error, tracking_uri()))
