"""Real processes against the default store."""

import signal
import subprocess
import sys

import pytest
from mlflow import MlflowClient

from mine.tracking import uploader
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import runs_of, steps_of, sync, wait_until

# Forking after the imports makes the jobs start at one instant. Each has an upload process of its own.
EIGHT_JOBS = """
import logging, multiprocessing, os, sys
from mine.tracking.tracker import Tracker

def job(index):
    before = dict(os.environ), list(logging.root.handlers)
    tracker = Tracker(f"out/{index}", "crowd", None, {"index": index}, sweep="all")
    tracker.log_metrics({"mi": index}, 0)
    assert tracker.run_id
    tracker.close("FINISHED")
    assert "mlflow" not in sys.modules and before == (dict(os.environ), logging.root.handlers)

jobs = [multiprocessing.get_context("fork").Process(target=job, args=[index]) for index in range(8)]
[job.start() for job in jobs], [job.join() for job in jobs]
sys.exit(any(job.exitcode for job in jobs))
"""

DOOMED_JOB = """
import os, signal, sys, time
from mine.tracking.tracker import Tracker

tracker = Tracker("out", "doomed", None, {})
assert tracker.run_id
tracker.log_metrics({"bound": 1}, 7)
"""
KILL = "os.killpg(0, signal.SIGKILL)"
# The system may close a dying job's pipe before it frees its lock. This widens the gap.
SLOW_DEATH = f"tracker._uploader.connection.close(); time.sleep(1); {KILL}"


@pytest.mark.slow
def test_eight_jobs_on_a_new_store_give_eight_runs_under_one_parent(here):
    folder = here / "données #1 (100%)?"
    folder.mkdir()
    done = subprocess.run([sys.executable, "-c", EIGHT_JOBS], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "MLflow" not in done.stderr
    runs = runs_of(MlflowClient(f"sqlite:///{folder.rename(here / 'plain')}/mlruns/mlflow.db"), "crowd")
    (parent,) = (run for run in runs if not run.data.params)
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.data.metrics["mi"] for run in children) == list(range(8))
    assert [run.info.status for run in runs] == 9 * ["FINISHED"]


@pytest.mark.parametrize(
    ("ending", "exit_code"),
    [
        pytest.param(SLOW_DEATH, -signal.SIGKILL, id="slow to die"),
        pytest.param(KILL, -signal.SIGKILL, id="killed outright", marks=pytest.mark.slow),
        pytest.param("sys.exit(9)", 9, id="exits", marks=pytest.mark.slow),
    ],
)
def test_a_job_that_never_closes_its_run_is_marked_killed_with_its_last_step(embedded, ending, exit_code):
    done = subprocess.run([sys.executable, "-c", DOOMED_JOB + ending], start_new_session=True, check=False)
    assert done.returncode == exit_code
    client = MlflowClient(embedded)
    (run,) = wait_until(lambda: [run for run in runs_of(client, "doomed") if run.info.status != "RUNNING"])
    assert run.info.status == "KILLED"
    assert "without closing" in run.data.tags["status_reason"]
    assert steps_of(client, run.info.run_id, "bound") == [7]


def test_curves_arrive_during_training_and_a_killed_upload_process_is_replaced(embedded, caplog):
    client, tracker = MlflowClient(embedded), Tracker("out", "live", None, {})
    run_id = tracker.run_id
    process = uploader.uploader_for("sqlite:///mlruns/mlflow.db").process
    process.terminate()  # as a scheduler does to every process of a job
    tracker.log_metrics({"bound": 1}, 1)
    wait_until(lambda: steps_of(client, run_id, "bound"))
    assert client.get_run(run_id).info.status == "RUNNING"
    process.kill()
    process.wait()
    tracker.close("FINISHED")
    assert client.get_run(run_id).info.status == "FINISHED"
    assert "Cannot send" not in caplog.text


def test_offline_makes_no_store_and_sync_sends_every_run_that_it_can(here, monkeypatch):
    monkeypatch.setenv("MINE_OFFLINE", "1")
    for name in "abc":
        Tracker(f"outputs/{name}", "later", None, {}).close("FINISHED")
    assert not uploader._UPLOADERS
    (here / "outputs/b/tracking/record.jsonl").write_text("damaged")
    done = sync("outputs")
    assert (done.returncode, done.stderr.count("not sent")) == (1, 1)
    assert "2 of 3 runs" in done.stdout
    runs = runs_of(MlflowClient(f"sqlite:///{here}/mlruns/mlflow.db"), "later")
    assert sorted(run.info.run_name for run in runs) == ["a", "c"]


def test_sync_names_a_folder_that_holds_no_run(here):
    done = sync("typo")
    assert done.returncode == 2
    assert "no recorded run under typo" in done.stderr


def test_a_run_has_its_id_although_the_rest_of_it_is_refused(embedded, here, caplog):
    (here / "mlruns" / "artifacts").write_text("in the way")
    tracker = Tracker("out", "refused", None, {})
    assert tracker.run_id == runs_of(MlflowClient(embedded), "refused")[0].info.run_id
    tracker.close("FINISHED")
    assert caplog.text.count("Cannot send") == 1
