"""A real `mlflow server` with a login, which hangs, dies, or is not there at all."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from mine.tracking import uploader
from mine.tracking.commands import dashboard_command
from mine.tracking.download import downloaded
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import PASSWORD, USER, Server, busy_proxy, free_port, runs_of, steps_of, sync, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_store):
    server = Server(tmp_path_factory.mktemp("server"))
    shutil.copy(empty_store, server.folder / "server.db")
    yield server
    server.kill()


@pytest.fixture
def uri(server, here, monkeypatch):
    uri = server.with_login()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return uri


def finish(tracker, steps):
    """End as a job does, and return the seconds that tracking took."""
    start = time.monotonic()
    for step in steps:
        tracker.log_metrics({"bound": step}, step)
    result = tracker.folder / "result.json"
    result.write_text(json.dumps(tracker.run_id))
    tracker.log_artifacts([result])
    tracker.close("FINISHED")
    return time.monotonic() - start


def assert_whole(client, experiment, steps):
    (run,) = (run for run in runs_of(client, experiment) if run.info.run_name == "out")
    assert run.info.status == "FINISHED"
    assert steps_of(client, run.info.run_id, "bound") == list(range(steps))
    assert "result.json" in [file.path for file in client.list_artifacts(run.info.run_id)]


def assert_no_password(*texts, folders):
    assert PASSWORD not in "".join(texts)
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


@pytest.fixture
def client(server, uri, monkeypatch):
    client = server.start()
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", uri)  # to list artifacts
    return client


def test_a_server_that_hangs_costs_a_whole_batch_under_ten_seconds(server, client, uri, caplog):
    parent = Tracker("out", "hangs", None, {"source": uri})
    assert parent.run_id
    server.signal(signal.SIGSTOP)
    seconds = sum(
        finish(Tracker(f"out/{index}", "hangs", None, {}, parent=parent.folder), range(3)) for index in range(5)
    )
    assert seconds + finish(parent, range(500)) < 10
    assert caplog.text.count("Cannot send") == 1

    server.start()
    wait_until(lambda: [run.info.status for run in runs_of(client, "hangs")] == 6 * ["FINISHED"])
    assert_whole(client, "hangs", 500)
    assert_no_password(caplog.text, dashboard_command(), folders=["out", server.folder])


def test_a_wrong_login_is_named_and_the_right_one_sends_the_run_and_fetches_its_files(
    server, client, monkeypatch, caplog
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", USER)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", f"not-{PASSWORD}")
    finish(Tracker("out", "login", None, {}), range(3))
    (message,) = (message for message in caplog.messages if "Cannot send" in message)
    assert "not authenticated" in message

    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    done = sync("out")
    assert done.returncode == 0, done.stderr
    assert_whole(client, "login", 3)
    with downloaded(f"runs:/{runs_of(client, 'login')[0].info.run_id}", "result.json") as copy:
        assert copy.read_bytes() == Path("out/result.json").read_bytes()
    assert_no_password(message, done.stdout, done.stderr, folders=["out", server.folder])


def test_a_server_that_dies_mid_run_gets_the_rest_from_sync_without_duplicates(server, client, caplog):
    tracker = Tracker("out", "dies", None, {})
    for step in range(5):
        tracker.log_metrics({"bound": step}, step)
    run_id = tracker.run_id
    wait_until(lambda: len(steps_of(client, run_id, "bound")) == 5)
    server.kill()
    assert finish(tracker, range(5, 10)) < 10
    assert caplog.text.count("Cannot send") == 1
    for each in uploader._UPLOADERS.values():  # the job exits
        each.connection.close()
        each.process.wait()

    server.start()
    assert client.get_run(run_id).info.status == "RUNNING"
    done = sync("out", ".")
    assert done.returncode == 0, done.stderr
    assert run_id in done.stdout
    assert_whole(client, "dies", 10)
    assert_no_password(caplog.text, done.stdout, done.stderr, folders=["out", server.folder])


def test_sync_outlasts_a_server_that_refuses_each_kind_of_request_once(server, client, monkeypatch):
    monkeypatch.setenv("MINE_OFFLINE", "1")
    finish(Tracker("out", "busy", None, {}), range(3))
    with busy_proxy(server.url, [500, 429, 502, 503]) as (url, refused):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.with_login(url))
        done = sync("out")
    assert done.returncode == 0, done.stderr
    assert set(refused.values()) == {429, 500, 502, 503}
    assert_whole(client, "busy", 3)


def test_a_server_that_is_down_from_the_start_is_named_once_with_the_fix(here, monkeypatch, caplog):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://ada:{PASSWORD}@{address}")
    tracker = Tracker("out", "down", None, {})
    wait_until(
        lambda: uploader.uploader_for(uri).news(tracker.folder).error
    )  # importing MLflow, which overlaps a real job's training
    assert finish(tracker, range(100)) < 10
    assert tracker.run_id is None
    (message,) = caplog.messages
    assert all(part in message for part in (address, "Connection refused", "sync", str(here / "out")))
    assert_no_password(message, folders=["out"])

    start, done = time.monotonic(), sync("out")
    assert time.monotonic() - start < 100  # MLflow's retries would take four minutes
    assert (done.returncode, "Connection refused" in done.stderr) == (1, True)
