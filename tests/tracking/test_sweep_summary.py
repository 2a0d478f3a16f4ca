"""A sweep's parent run, in a real store."""

import io
from pathlib import Path

import pandas as pd
import pytest
from mlflow.artifacts import load_text

from mine.tracking import sweeps
from mine.tracking.amend import end_sweep
from mine.tracking.labels import swept_name
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import answer, description, runs_of, sent


def job(value, size=0):
    tags = {"mine.swept": {"data.rows": value}, "question": "a → b", "mine.sweep_size": size, "mine.resume": "Again."}
    return Tracker(f"sweep/{value}", "trial", None, {}, tags, sweep="s")


def parent_after_sending(writer):
    for folder in Path("sweep").iterdir():
        writer.send(folder, update_sweeps=False)
    writer.update_sweeps()
    (parent,) = (run for run in runs_of(writer.client, "trial") if "mlflow.parentRunId" not in run.data.tags)
    return parent


def files_of(writer, run):
    return [file.path for file in writer.client.list_artifacts(run.info.run_id)]


def test_the_parent_has_every_run_from_every_page_in_the_order_of_the_values(writer, monkeypatch):
    monkeypatch.setattr(sweeps, "PAGE", 2)
    for rows, mi in {"1000": 0.75, "90": 0.25, "=cmd($_$)": None, "200": 0.5, "-5": -1e-4}.items():
        run = job(rows)
        run.log_metrics({} if mi is None else answer(mi))
        run.describe("summary", {"warnings": "saturated" if rows == "200" else "none"})
        run.close(*(["FAILED", "no room"] if mi is None else ["FINISHED"]))
    parent = parent_after_sending(writer)
    assert (parent.info.run_name, parent.info.status) == ("a → b, sweep over data.rows", "FAILED")
    assert files_of(writer, parent) == ["sweep.csv", "sweep.png"]
    table = pd.read_csv(io.StringIO(load_text(f"{parent.info.artifact_uri}/sweep.csv")))
    assert table["data.rows"].tolist() == ["-5", "90", "200", "1000", "'=cmd($_$)"]
    assert table["mi"].dropna().tolist() == [-1e-4, 0.25, 0.5, 0.75]
    lines = [" ".join(line.split()) for line in description(parent).splitlines()]
    assert "Of 5 jobs: 1 failed, 4 finished." in lines
    assert "rows=200 0.500 0.400 to 0.600 0.01 at least, saturated" in lines
    assert "rows=-5 0.000 -0.100 to 0.100 0.01 found, but too little to measure" in lines
    assert "rows==cmd($_$): failed. no room" in lines


@pytest.mark.parametrize("verdict", ["KILLED", "FAILED"])
def test_a_job_that_never_trained_keeps_the_parent_from_finishing(writer, verdict):
    job("1", size=2).close("FINISHED")
    parent = parent_after_sending(writer)
    assert (parent.info.status, "1 finished, 1 not started" in description(parent)) == ("RUNNING", True)
    end_sweep(Path("sweep"), 2, verdict)
    parent = parent_after_sending(writer)
    assert (parent.info.status, "1 finished, 1 never trained" in description(parent)) == (verdict, True)
    assert ("Again." in description(parent)) == (verdict == "KILLED")

    job("2", size=2).close("FINISHED")
    writer.client.delete_run(sent(writer, "sweep/1").info.run_id)
    parent = parent_after_sending(writer)
    assert (parent.info.status, "Of 2 jobs: 1 deleted, 1 finished." in description(parent)) == ("FINISHED", True)


def test_a_sweep_of_batches_promises_no_figure(writer):
    run = job("1")
    run.log_metrics({"questions_answered": 3})
    run.close("FINISHED")
    parent = parent_after_sending(writer)
    assert files_of(writer, parent) == ["sweep.csv"]
    assert ("sweep.csv" in description(parent), "sweep.png" in description(parent)) == (True, False)


def test_a_key_keeps_its_groups_where_they_tell_it_from_another():
    swept = {"encoder.x.width": "8", "encoder.y.width": "4", "training.max_steps": "5"}
    assert swept_name(swept) == "encoder.x.width=8, encoder.y.width=4, max_steps=5"
