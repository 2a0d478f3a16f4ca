"""Real `train.py` processes for the tests.

Most are forked from a server that has done the imports once, and enter at `train.py`'s own `main`. That spares each
some seconds, and lets a tripwire send the process a signal at an exact point. `fresh=True` starts a new interpreter.
`script` is a function to run in the command's place.
"""

import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TRAIN = str(CHECKOUT / "train.py")
STEPS = ["preset=fast", "training.max_steps=60", "training.patience=60", "accelerator=cpu"]
SMALL = [*STEPS, "data.rows=600"]
DAWDLING = [*SMALL, "encoder.x._target_=tests.end_to_end.encoders.Dawdling", "checkpoint_seconds=0"]
TIMEOUT = 300  # only a failing test waits this long

PRELOADED = [
    "mine.questions.batch",
    "mine.data.load",
    "mine.cli.sweep",
    "mine.reporting.plots",
    "torch._dynamo",
]
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(PRELOADED)


@dataclass
class Tripwire:
    """Raise `signal` just before the `nth` time that a file whose name ends in `suffix` is opened or moved."""

    event: str  # "open" or "os.rename"
    suffix: str
    nth: int
    signal: int

    def __call__(self, event, arguments):
        if event == self.event and str(arguments[event == "os.rename"]).endswith(self.suffix):
            self.nth -= 1
            if self.nth == 0:
                signal.raise_signal(self.signal)


class Train:
    """A started command. Leaving a `with` block kills it if it still runs."""

    def __init__(self, cwd, *arguments, tracked=False, env=None, prepare=None, tripwire=None, fresh=False, script=None):
        self.cwd = Path(cwd)
        self._log = self.cwd.parent / f"{self.cwd.name}-{uuid.uuid4().hex[:8]}.log"
        self._log.touch()
        env = {**os.environ, "MINE_OFFLINE": "" if tracked else "1", "PYTHONPATH": str(CHECKOUT), **(env or {})}
        command = [sys.executable, TRAIN, *map(str, arguments)]
        target = script or (_execute if fresh else _enter)
        self._process = _forks.Process(target=_start, args=(target, command, cwd, env, self._log, prepare, tripwire))
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.is_alive():
            self._process.kill()

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        """The condition must come true while the command runs."""
        wait_until(lambda: condition() or not self._process.is_alive())
        assert self._process.is_alive(), self.output

    def ends_with(self, code):
        with self:
            self._process.join(TIMEOUT)
        assert self._process.exitcode == code, f"exit code {self._process.exitcode}\n{self.output}"
        assert code == 1 or "Traceback" not in self.output, self.output
        return self.output

    def ranks(self):
        found = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, text=True)
        return sorted(map(int, found.stdout.split()))


def _start(target, command, cwd, env, log, prepare, tripwire):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if prepare:
        prepare()
    if tripwire:
        sys.addaudithook(tripwire)
    target(command)


def _execute(command):
    os.execv(command[0], command)


def _enter(command):
    sys.orig_argv, sys.argv = command, command[1:]
    runpy.run_path(TRAIN, run_name="__main__")


def wait_until(condition, interval=0.05):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(interval)
    return value


def state(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()


def has_ended(pid):
    """A zombie has ended too: an orphan may wait a while for init to collect it."""
    return state(pid)[:1] in ("", "Z")


def result(folder):
    return json.loads((folder / "result.json").read_text())


def numbers(folder):
    return {key: result(folder)[key] for key in ("mi", "interval", "p_value")}


def recorded(folder, field):
    """The lines of a run's local record that have this field."""
    lines = (folder / "tracking" / "record.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if field in event]


def statuses(folder):
    return [event["status"] for event in recorded(folder, "status")]


def mlflow_client(cwd):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{cwd}/mlruns/mlflow.db")


def mlflow_runs(cwd):
    client = mlflow_client(cwd)
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def assert_grouped(cwd, folders):
    runs = {run.info.run_id: run for run in mlflow_runs(cwd)}
    children = [runs.pop(result(folder)["mlflow_run_id"]) for folder in folders]
    (parent,) = runs
    assert {(run.data.tags["mlflow.parentRunId"], run.info.status) for run in children} == {(parent, "FINISHED")}
