import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import requests
from mlflow import MlflowClient

USER, PASSWORD = "ada", "hunter2-hunter2"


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


def answer(mi):
    return {"mi": mi, "interval_low": mi - 0.1, "interval_high": mi + 0.1, "p_value": 0.01}


def description(run):
    return run.data.tags["mlflow.note.content"]


def steps_of(client, run_id, key):
    return sorted(metric.step for metric in client.get_metric_history(run_id, key))


def sync(*folders):
    command = [sys.executable, "-m", "mine.tracking.sync", *map(str, folders)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@contextmanager
def busy_proxy(target, statuses):
    """Refuses the first request for each path, with `statuses` in turn. Yields its address and its refusals."""
    turns, refused = itertools.cycle(statuses), {}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body, content = self.rfile.read(int(self.headers.get("Content-Length", 0))), b""
            if (path := self.path.partition("?")[0]) not in refused:
                status = refused[path] = next(turns)
            else:
                reply = requests.request(self.command, target + self.path, data=body, headers=self.headers, timeout=60)
                status, content = reply.status_code, reply.content
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", refused
        proxy.shutdown()


class Server:
    """A real `mlflow server` on loopback that needs a login. It can be frozen, killed and started again."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.logins = folder.with_suffix(".ini")
        self.logins.write_text(
            f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///logins.db\nadmin_username = {USER}\n"
            f"admin_password = {PASSWORD}\nauth_cache_ttl_seconds = 3600\n"
        )

    def with_login(self, url=None):
        return (url or self.url).replace("://", f"://{USER}:{PASSWORD}@")

    def start(self):
        if self.process is None:
            options = f"--backend-store-uri sqlite:///server.db --host 127.0.0.1 --port {self.port} --workers 1"
            secrets = {"MLFLOW_AUTH_CONFIG_PATH": str(self.logins), "MLFLOW_FLASK_SERVER_SECRET_KEY": "test"}
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", *options.split()],
                cwd=self.folder,
                env={**os.environ, **secrets, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                start_new_session=True,
            )
        self.signal(signal.SIGCONT)
        wait_until(lambda: self.process.poll() is not None or is_healthy(self.url), 300)
        assert self.process.poll() is None
        client = MlflowClient(self.with_login())
        client.search_experiments()  # the server opens its store on the first request
        return client

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()
            self.process = None
