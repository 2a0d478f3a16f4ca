"""Serve MLflow's dashboard, to this machine only, on the runs that were started from the current folder."""

import argparse
import logging
import os
import socket
import sys
from contextlib import suppress

from mine.tracking.store import MLFLOW_DEFAULTS, describe_error, is_server, public_uri, sqlite_path, tracking_uri
from mine.tracking.view import VIEW_KEY, VIEW_TAG, view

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


def open_view(uri: str) -> str:
    """The part of the address that leads past MLflow's home page, to the answers of the newest run's experiment."""
    from mlflow import MlflowClient, MlflowException  # slow, so only once the arguments are known to be good

    client = MlflowClient(uri)
    pages = [client.search_experiments()]
    while pages[-1].token:
        pages.append(client.search_experiments(page_token=pages[-1].token))
    runs = client.search_runs([each.experiment_id for page in pages for each in page], max_results=1)
    if not runs:
        return ""
    experiment = runs[0].info.experiment_id
    page = f"#/experiments/{experiment}/runs?workflowType=machine_learning"
    with suppress(MlflowException):  # a store that is read-only still opens
        client.set_experiment_tag(experiment, VIEW_TAG, view())  # the experiment may have been made without it
    return f"{page}&viewStateShareKey={VIEW_KEY}" if VIEW_TAG in client.get_experiment(experiment).tags else page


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
    environment = {**MLFLOW_DEFAULTS, **WITHOUT_GENAI, **os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    os.environ.update(environment)
    logging.disable()  # MLflow's own messages can quote the URI whole
    try:
        page = open_view(uri)
    except Exception as error:
        parser.error(f"Cannot open {public_uri(uri)}: {describe_error(error, uri)}")
    print(f"Open http://{HOST}:{port}/{page} in a few seconds. Ctrl-C stops it.", flush=True)
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *options], environment)


if __name__ == "__main__":
    main()
