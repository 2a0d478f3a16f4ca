"""Send the runs recorded under some folders to MLflow. What MLflow already has is not sent again.

The store is MLFLOW_TRACKING_URI, or else mlruns/mlflow.db in the current folder.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from mine.errors import InputError
from mine.tracking.record import RECORD
from mine.tracking.store import MLFLOW_DEFAULTS, describe_error, public_uri, tracking_uri


def find_runs(folders: Sequence[Path]) -> list[Path]:
    runs: set[Path] = set()
    for folder in folders:
        found = {path.parents[1] for path in folder.rglob(str(RECORD))}
        if not found:
            raise InputError(f"There is no recorded run under {folder}. Name a run's output folder, or one above it.")
        runs |= found
    return sorted(runs)


def send_all(runs: Sequence[Path], uri: str, experiment: str | None = None) -> bool:
    """Send each run, whatever becomes of the others. Returns whether all arrived."""
    from mine.tracking.mlflow_writer import MlflowWriter  # slow, so only once the arguments are known to be good

    writer, sent = None, 0
    for folder in runs:
        try:
            writer = writer or MlflowWriter(uri, experiment)
            run_id, status = writer.send(folder.resolve(), update_sweeps=False)
        except Exception as error:
            print(f"{folder}: not sent: {describe_error(error, uri)}", file=sys.stderr)
        else:
            print(f"{folder}: run {run_id}, {status}", flush=True)
            sent += 1
    print(f"{sent} of {len(runs)} runs are up to date at {public_uri(uri)}")
    try:
        if writer:
            writer.update_sweeps()
    except Exception as error:
        print(f"A sweep's parent run was not updated: {describe_error(error, uri)}", file=sys.stderr)
        return False
    return sent == len(runs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="mine-sync", description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+", help="an output folder, or one above it")
    parser.add_argument("--experiment", metavar="NAME", help="in place of the one that each run was started for")
    arguments = parser.parse_args()
    try:
        runs = find_runs(arguments.folders)
    except InputError as error:
        parser.error(str(error))
    os.environ.update(MLFLOW_DEFAULTS | dict(os.environ))
    logging.disable()  # MLflow's own messages can quote the URI whole
    sys.exit(0 if send_all(runs, tracking_uri(), arguments.experiment) else 1)


if __name__ == "__main__":
    main()
