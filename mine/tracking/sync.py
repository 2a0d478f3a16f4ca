"""Send the runs recorded under some folders to MLflow. What MLflow already has is not sent again.

The store is MLFLOW_TRACKING_URI, or else mlruns/mlflow.db in the current folder.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mine.tracking.record import recorded_under
from mine.tracking.store import RETRIES, describe_error, innermost, is_server, mlflow_defaults, public_uri, tracking_uri

if TYPE_CHECKING:
    from mine.tracking.mlflow_writer import MlflowWriter

MLFLOW_RETRIES = "7"  # its own default: on 429 and 5xx, with pauses that add up to four minutes
SECONDS_TO_REPEAT = 60
T = TypeVar("T")


def with_retries(writer: "MlflowWriter", send: Callable[[], T]) -> T:
    """MLflow repeats no request that might create something twice. A whole `send` is safe to repeat."""
    from mlflow import MlflowException

    try:
        with mlflow_defaults():
            writer.client.search_experiments(max_results=1)
    except MlflowException as error:
        if isinstance(innermost(error), OSError):  # a server that is not there would use up all retries, for each run
            raise
    pause, deadline = 1, time.monotonic() + SECONDS_TO_REPEAT * is_server(writer.uri)
    while True:
        try:
            with mlflow_defaults(**{RETRIES: MLFLOW_RETRIES}):
                return send()
        except MlflowException as error:
            if error.get_http_status_code() < HTTPStatus.INTERNAL_SERVER_ERROR or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause *= 2


def send_all(runs: Sequence[Path], uri: str, experiment: str | None = None) -> bool:
    """Send each run, whatever becomes of the others. Returns whether all arrived."""
    with mlflow_defaults():
        from mine.tracking.mlflow_writer import MlflowWriter  # slow, so only once the arguments are known to be good

    writer, sent, deleted = MlflowWriter(uri, experiment), 0, 0
    for folder in runs:
        try:
            run_id, status = with_retries(writer, partial(writer.send, folder.resolve(), update_sweeps=False))
        except Exception as error:
            print(f"{folder}: not sent: {describe_error(error, uri)}", file=sys.stderr)
        else:
            is_deleted = status == "DELETED"
            news = f" was deleted there. To undo that: mlflow runs restore --run-id {run_id}"
            print(f"{folder}: run {run_id}{news if is_deleted else f', {status}'}", flush=True)
            sent, deleted = sent + 1, deleted + is_deleted
    print(
        f"{sent - deleted} of {len(runs)} runs are up to date at {public_uri(uri)}"
        + f"; {deleted} deleted there" * bool(deleted)
    )
    try:
        if sent:
            with_retries(writer, writer.update_sweeps)
    except Exception as error:
        print(f"A sweep's parent run was not updated: {describe_error(error, uri)}", file=sys.stderr)
        return False
    return sent == len(runs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="mine-sync", description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+", help="an output folder, or one above it")
    parser.add_argument("--experiment", metavar="NAME", help="in place of the one that each run was started for")
    arguments = parser.parse_args()
    runs: set[Path] = set()
    for folder in arguments.folders:
        if not (found := recorded_under(folder)):
            parser.error(f"There is no recorded run under {folder}. Name a run's output folder, or one above it.")
        runs.update(found)
    logging.disable()  # MLflow's own messages can quote the URI whole
    sys.exit(0 if send_all(sorted(runs), tracking_uri(), arguments.experiment) else 1)


if __name__ == "__main__":
    main()
