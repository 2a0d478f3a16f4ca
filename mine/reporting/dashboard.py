"""Serve MLflow's dashboard, to this machine only, on the runs that were started from the current folder."""

import argparse
import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from mine.tracking.store import MLFLOW_DEFAULTS, is_server, public_uri, sqlite_path, tracking_uri

HOST = "127.0.0.1"
USUAL_PORTS = range(5000, 5020)
# Training runs use neither, and the first starts several more processes.
WITHOUT_GENAI = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        return False
    return True


def latest_runs_page(database: Path | None) -> str:
    """The part of the address that leads past MLflow's home page, to the table that holds the newest run."""
    if database:
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
            query = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
            if row := connection.execute(query).fetchone():
                return f"#/experiments/{row[0]}/runs?workflowType=machine_learning"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="mine-dashboard", description=__doc__)
    parser.add_argument("--port", type=int, help="default: the first free one from 5000")
    wanted = parser.parse_args().port
    uri = tracking_uri()
    if is_server(uri):
        print(f"Runs go to a tracking server, which has its own dashboard: {public_uri(uri)}")
        return
    database = sqlite_path(uri)
    if database and not database.exists():
        parser.error(f"There are no runs at {database.resolve()}. Run this from the folder where you trained.")
    port = next(filter(is_free, [wanted] if wanted else USUAL_PORTS), None)
    if port is None:
        parser.error(f"Port {wanted or USUAL_PORTS[0]} is not free. Choose another with --port.")
    print(f"Open http://{HOST}:{port}/{latest_runs_page(database)} in a few seconds. Ctrl-C stops it.", flush=True)
    environment = {**MLFLOW_DEFAULTS, **WITHOUT_GENAI, **os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)


if __name__ == "__main__":
    main()
