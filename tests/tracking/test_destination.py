"""MLflow's environment variables choose where a record goes."""

import pytest

from mine.errors import InputError
from mine.tracking.mlflow_writer import MlflowWriter
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import sent


def record(monkeypatch, folder="out", experiment=None, sweep=None, **variables):
    """The variables are gone when it is sent, as on a login node."""
    with monkeypatch.context() as job:
        for name, value in variables.items():
            job.setenv(f"MLFLOW_{name}", value)
        tracker = Tracker(folder, experiment, None, {"seed": 0, "rows": 9}, sweep=sweep)
        tracker.log_metrics({"mi": 1})
        tracker.describe("ours")
        tracker.close("FINISHED")
    return folder


def test_an_explicit_experiment_wins_then_the_id_then_the_name(writer, monkeypatch):
    by_id = {"EXPERIMENT_NAME": "by name", "EXPERIMENT_ID": writer.client.create_experiment("by id")}
    elsewhere = {"RUN_ID": writer.client.create_run(by_id["EXPERIMENT_ID"]).info.run_id}
    cases = [
        ("mine", {}),
        ("by name", {"EXPERIMENT_NAME": "by name"}),
        ("by id", by_id),
        ("mine", {"experiment": "mine", **by_id, **elsewhere}),
    ]
    for at, (expected, options) in enumerate(cases):
        run = sent(writer, record(monkeypatch, f"out{at}", **options))
        assert writer.client.get_experiment(run.info.experiment_id).name == expected
        assert "mlflow.parentRunId" not in run.data.tags


def test_a_given_run_takes_the_first_record_keeps_what_it_had_and_is_the_parent_of_others(writer, monkeypatch):
    given = writer.client.create_run("0", run_name="theirs", tags={"mlflow.note.content": "notes"}).info.run_id
    writer.client.log_param(given, "seed", "zero")
    for _ in range(2):
        run = sent(writer, record(monkeypatch, RUN_ID=given))
    assert (run.info.run_id, run.info.run_name, run.info.status) == (given, "theirs", "FINISHED")
    assert (run.data.params, run.data.metrics) == ({"seed": "zero", "rows": "9"}, {"mi": 1})
    assert run.data.tags["mlflow.note.content"] == "notes\n\n<!-- mine -->\n\n    ours\n\n<!-- /mine -->"
    assert sent(writer, record(monkeypatch, "second", RUN_ID=given)).data.tags["mlflow.parentRunId"] == given


def test_a_given_run_is_the_parent_of_a_sweep(writer, monkeypatch):
    given = writer.client.create_run("0").info.run_id
    assert sent(writer, record(monkeypatch, sweep="s", RUN_ID=given)).data.tags["mlflow.parentRunId"] == given
    assert [file.path for file in writer.client.list_artifacts(given)] == ["sweep.csv"]
    assert len(writer.client.search_runs(["0"])) == 2


@pytest.mark.parametrize(("name", "value"), [("RUN_ID", 32 * "a"), ("EXPERIMENT_ID", "77"), ("EXPERIMENT_ID", "x")])
def test_an_id_that_the_store_lacks_is_named_and_the_run_can_go_elsewhere(writer, embedded, monkeypatch, name, value):
    record(monkeypatch, **{name: value})
    with pytest.raises(InputError, match=f"MLFLOW_{name} was '{value}'.*--experiment"):
        sent(writer)
    run = sent(MlflowWriter(embedded, "rescued"))
    assert writer.client.get_experiment(run.info.experiment_id).name == "rescued"
