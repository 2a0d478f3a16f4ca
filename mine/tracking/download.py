"""Fetch a file of a run."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mine.errors import InputError
from mine.tracking.store import describe_error, existing_store, mlflow_defaults, public_uri

RUNS_SCHEME = "runs:"


@contextmanager
def downloaded(run_uri: str, name: str) -> Iterator[Path]:
    """A temporary copy of the artifact `name` of `runs:/RUN_ID`, which may go on with /model or /`name`."""
    if not (found := re.fullmatch(rf"runs:/+([\w-]+)(/model)?(/{re.escape(name)})?/?", run_uri)):
        raise InputError(f"{run_uri!r} names no run. Write runs:/RUN_ID, with the id that the dashboard shows.")
    uri = existing_store()
    with tempfile.TemporaryDirectory(prefix="mine-") as folder:
        try:
            with mlflow_defaults():
                from mlflow.artifacts import download_artifacts, list_artifacts

                if name not in [file.path for file in list_artifacts(run_id=found[1], tracking_uri=uri)]:
                    raise InputError("The run has no such file. Name a finished run of one question, not a parent.")
                download_artifacts(run_id=found[1], artifact_path=name, dst_path=folder, tracking_uri=uri)
        except Exception as error:
            cause = describe_error(error, uri)
            raise InputError(f"Cannot fetch {name} of {run_uri} from {public_uri(uri)}: {cause}") from None
        yield Path(folder, name)
