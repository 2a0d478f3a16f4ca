"""What reaches a real SQLite store from a record that was written offline."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.utils.validation import _validate_metric_name

from mine.errors import InputError
from mine.tracking import sweeps
from mine.tracking.mlflow_writer import _key
from mine.tracking.record import RECORD
from mine.tracking.tracker import Tracker
from mine.tracking.uploader import despite_races
from mine.tracking.view import answer_tags
from tests.tracking.helpers import runs_of, sent, steps_of


def tracker(folder="out", params=None, **options):
    return Tracker(folder, "trial", None, params or {}, **options)


def test_a_run_holds_its_params_config_versions_curves_and_files(writer, here):
    params = {"seed": 3, "data": {"x": ["temp (°C)", "b"], "path": "données.csv"}, "long": "x" * 9000}
    job = tracker(params=params, tags={"subject": "a, [b]"})
    for step in range(1200):  # more than MLflow takes in one batch
        job.log_metrics({"train/bound": torch.tensor(step / 4)}, step)
    Path("out/result.json").write_text("{}")
    job.log_artifacts(["out/result.json", "out/since-deleted.png"])
    job.close("FINISHED")
    assert job.run_id is None

    run = sent(writer)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "out")
    assert (run.data.params["seed"], run.data.params["data.x"]) == ("3", '["temp (°C)", "b"]')
    assert (run.data.tags["version.torch"], run.data.tags["subject"]) == (torch.__version__, "a, [b]")
    assert run.data.metrics == {"train/bound": 1199 / 4}
    assert steps_of(writer.client, run.info.run_id, "train/bound") == list(range(1200))
    files = here / "mlruns" / "artifacts" / run.info.run_id / "artifacts"
    assert {path.name for path in files.iterdir()} == {"config.yaml", "result.json"}
    assert yaml.safe_load((files / "config.yaml").read_text()) == params


def test_a_run_that_resumes_on_another_device_is_tagged_with_it(writer):
    tracker(tags={"device": "cuda:1 (A100)"}).close("KILLED")
    assert sent(writer).data.tags["device"] == "cuda:1 (A100)"
    tracker(tags={"device": "cpu"}).close("FINISHED")
    assert sent(writer).data.tags["device"] == "cpu"


def test_a_resumed_run_is_the_same_run_with_each_step_once_and_a_true_status(writer):
    first = tracker(params={"progress": True})
    for step in range(5):
        first.log_metrics({"bound": step}, step)
    first.close("KILLED", "SIGTERM")
    killed = sent(writer)
    assert (killed.info.status, killed.data.tags["status_reason"]) == ("KILLED", "SIGTERM")

    second = tracker(params={"progress": False})
    for step in range(3, 8):
        second.log_metrics({"bound": step}, step)
    resumed = sent(writer)
    assert (resumed.info.run_id, resumed.info.status) == (killed.info.run_id, "RUNNING")
    assert "status_reason" not in resumed.data.tags

    second.close("FAILED", "[non_finite] the loss is NaN")
    second.close("FINISHED")
    assert sent(writer).info.status == "FAILED"
    assert steps_of(writer.client, killed.info.run_id, "bound") == list(range(8))


def test_sending_again_or_from_a_copy_or_after_half_a_send_adds_nothing(writer):
    job = tracker()
    job.log_metrics({"bound": 0.5, "norm": math.inf, "lag": math.nan}, 1)
    job.close("FINISHED")
    run = sent(writer)
    writer.client.delete_tag(run.info.run_id, "mine.lines_sent")
    for folder in ("out", "out", shutil.copytree("out", "copy")):
        assert sent(writer, folder).info.run_id == run.info.run_id
    assert [steps_of(writer.client, run.info.run_id, key) for key in ("bound", "norm", "lag")] == 3 * [[1]]
    assert math.isnan(run.data.metrics["norm"])


@pytest.mark.parametrize("kept", [0.0, 0.3, 0.97, 0.999])
def test_a_record_cut_short_anywhere_can_be_resumed(writer, kept):
    first = tracker()
    first.log_metrics({"bound": 0}, 0)
    first.close("KILLED")
    record = Path("out", RECORD)
    record.write_bytes(record.read_bytes()[: int(kept * record.stat().st_size)])
    second = tracker()
    for step in (0, 1):
        second.log_metrics({"bound": step}, step)
    second.close("FINISHED")
    run = sent(writer)
    assert (run.info.status, steps_of(writer.client, run.info.run_id, "bound")) == ("FINISHED", [0, 1])


def test_a_record_from_a_later_release_is_refused(writer):
    tracker().close("FINISHED")
    Path("out", RECORD).write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade mine"):
        sent(writer)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_warns_once_and_raises_nothing(writer, caplog):
    job = tracker()
    Path("out", RECORD).unlink()
    Path("out", RECORD).symlink_to("/dev/full")
    for step in range(3):
        job.log_metrics({"bound": step}, step)
    job.close("FINISHED")
    assert caplog.text.count("No space left") == 1


def test_a_refused_artifact_leaves_the_status_true_and_is_sent_later_without_the_curves(writer, here, monkeypatch):
    job = tracker()
    job.log_metrics({"bound": 0.5}, 1)
    Path("out/result.json").write_text("{}")
    job.log_artifacts(["out/result.json"])
    job.close("FINISHED")
    (here / "mlruns" / "artifacts").write_text("in the way")
    with pytest.raises(OSError):
        sent(writer)
    (run,) = runs_of(writer.client, "trial")
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"bound": 0.5})

    monkeypatch.setattr(writer.client, "log_batch", lambda *_, **__: pytest.fail("values were sent again"))
    with pytest.raises(OSError):
        sent(writer)
    (here / "mlruns" / "artifacts").unlink()
    files = writer.client.list_artifacts(sent(writer).info.run_id)
    assert [file.path for file in files] == ["config.yaml", "result.json"]


def test_a_run_that_an_earlier_release_began_to_send_gets_only_the_files_that_it_lacks(writer):
    job = tracker()
    for name in ("old.txt", "new.txt"):
        Path("out", name).touch()
    job.log_artifacts(["out/old.txt"])
    run = sent(writer)
    writer.client.delete_tag(run.info.run_id, "mine.files_sent")
    Path(run.info.artifact_uri.removeprefix("file://"), "old.txt").unlink()
    job.log_artifacts(["out/new.txt"])
    assert [file.path for file in writer.client.list_artifacts(sent(writer).info.run_id)] == ["config.yaml", "new.txt"]


def test_the_view_shows_a_tiny_p_value_with_its_exponent(writer):
    tracker().log_metrics({"mi": -4.51e-7, "interval_low": -0.0123, "interval_high": 0.01, "p_value": 3.2154e-17})
    run = sent(writer)
    view = json.loads(writer.client.get_experiment(run.info.experiment_id).tags["mlflow.sharedViewState.mine"])
    shown = [run.data.tags.get(column[6:-1]) for column in view["columnOrder"] if column.startswith("tags.")]
    assert shown[:3] == ["found, but too little to measure (0.000)", "-0.012 to 0.010", "3.2e-17"]


def test_a_child_is_nested_even_when_it_is_sent_first(writer):
    parent = tracker()
    tracker("out/a", parent=parent.folder).close("FAILED", "empty column")
    parent.close("FINISHED")
    assert sent(writer, "out/a").data.tags["mlflow.parentRunId"] == sent(writer).info.run_id
    assert len(runs_of(writer.client, "trial")) == 2


def test_a_sweep_has_one_parent_whose_status_follows_its_runs(writer):
    jobs = [tracker(f"job{index}", sweep="it's 100% `new`") for index in range(2)]
    parents = {sent(writer, job.folder).data.tags["mlflow.parentRunId"] for job in jobs}
    (parent,) = parents
    for job, status, expected in zip(jobs, ["FAILED", "FINISHED"], ["RUNNING", "FAILED"], strict=True):
        job.close(status)
        sent(writer, job.folder)
        assert writer.client.get_run(parent).info.status == expected
    assert sent(writer, tracker("other", sweep="another").folder).data.tags["mlflow.parentRunId"] != parent


def test_parents_made_in_a_race_are_merged(writer):
    job = tracker(sweep="s")
    run = sent(writer)
    parent = writer.client.get_run(run.data.tags["mlflow.parentRunId"])
    tags = {sweeps.SWEEP_TAG: parent.data.tags[sweeps.SWEEP_TAG]}
    rival = writer.client.create_run(run.info.experiment_id, tags=tags)
    stray = writer.client.create_run(run.info.experiment_id, tags={"mlflow.parentRunId": rival.info.run_id})
    job.close("FINISHED")
    sent(writer)
    assert writer.client.get_run(stray.info.run_id).data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert len(runs_of(writer.client, "trial")) == 3


def test_a_parent_that_a_sibling_merges_away_is_replaced(writer, monkeypatch):
    choose, older = sweeps._parent, []

    def lose_the_race(client, child, sweep):
        chosen, experiment = choose(client, child, sweep), child.info.experiment_id
        if not older:
            tags = {sweeps.SWEEP_TAG: client.get_run(chosen).data.tags[sweeps.SWEEP_TAG]}
            older.append(client.create_run(experiment, start_time=1, tags=tags).info.run_id)
            choose(client, child, sweep)
        return chosen

    monkeypatch.setattr(sweeps, "_parent", lose_the_race)
    tracker(sweep="s").close("FINISHED")
    assert sent(writer).data.tags["mlflow.parentRunId"] == older[0]
    assert writer.client.get_run(older[0]).info.status == "FINISHED"


def test_a_job_that_loses_the_race_to_insert_a_row_sends_again(writer, monkeypatch):
    log_inputs, lost = writer.client.log_inputs, []

    def after_a_sibling(run_id, inputs):
        log_inputs(run_id, inputs)
        if run_id not in lost:
            lost.append(run_id)
            raise MlflowException("UNIQUE constraint failed: datasets.digest", BAD_REQUEST)

    monkeypatch.setattr(writer.client, "log_inputs", after_a_sibling)
    dataset = {"name": "ring", "digest": "d", "source_type": "code", "source": "{}", "schema": "{}"}
    tracker(sweep="s", datasets=[dataset]).close("FINISHED")
    despite_races(lambda: writer.send(Path("out")))
    runs = runs_of(writer.client, "trial")
    assert len(lost) == 2
    assert [(run.info.status, len(run.inputs.dataset_inputs)) for run in runs] == 2 * [("FINISHED", 1)]


def test_what_the_user_deleted_stays_deleted(writer):
    tracker().close("FINISHED")
    run = sent(writer)
    writer.client.delete_run(run.info.run_id)
    sent(writer)
    assert runs_of(writer.client, "trial") == []
    writer.client.delete_experiment(run.info.experiment_id)
    with pytest.raises(InputError, match="'trial' was deleted"):
        sent(writer)


@given(st.text() | st.text("./a[é", max_size=6) | st.text("/a", min_size=240, max_size=260))
def test_any_name_becomes_a_key_that_mlflow_takes(name):
    _validate_metric_name(_key(name))
    assert _key("grad_norm/critic.x_encoder") == "grad_norm/critic.x_encoder"


def test_a_conditional_answer_shows_its_best_guess():
    metrics = {"mi": 0.5, "p_value": 0.01, "interval_low": 0.4, "interval_high": 0.6}
    metrics |= {"best_estimate": 0.55, "best_interval_low": 0.45}
    assert answer_tags(metrics, {"conditional": "true"})["best_guess"] == "0.550 (0.450 or more)"
