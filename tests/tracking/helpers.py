import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import requests
from mlflow import MlflowClient


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.2)
    return value


def is_healthy(url):
    with suppress(requests.RequestException):
        return requests.get(f"{url}/health", timeout=2).ok
    return False


def runs_of(client, experiment):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def sent(writer, folder="out"):
    return writer.client.get_run(writer.send(Path(folder))[0])


def steps_of(client, run_id, key):
    return sorted(metric.step for metric in client.get_metric_history(run_id, key))


def sync(*folders):
    command = [sys.executable, "-m", "mine.reporting.sync", *map(str, folders)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Server:
    """A real `mlflow server` on loopback, which can be frozen, killed and started again."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        if self.process is None:
            options = f"--backend-store-uri sqlite:///server.db --host 127.0.0.1 --port {self.port} --workers 1"
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", *options.split()],
                cwd=self.folder,
                env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                start_new_session=True,
            )
        self.signal(signal.SIGCONT)
        wait_until(lambda: is_healthy(self.url))
        client = MlflowClient(self.url)
        client.search_experiments()  # the server opens its store on the first request
        return client

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()
            self.process = None
