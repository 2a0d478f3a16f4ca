import io

import pandas as pd
from mlflow.artifacts import load_text

from mine.tracking import sweeps
from mine.tracking.sweep_summary import Row, draw
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import runs_of


def answer(mi):
    return {"mi": mi, "interval_low": mi - 0.1, "interval_high": mi + 0.1, "p_value": 0.01}


def test_the_parent_has_every_run_from_every_page_in_the_order_of_the_values(writer, monkeypatch):
    monkeypatch.setattr(sweeps, "PAGE", 2)
    for rows, mi in {"1000": 0.75, "90": 0.25, "=cmd($_$)": None, "200": 0.5, "-5": 0.0}.items():
        job = Tracker(f"out{rows}", "trial", None, {}, {"mine.swept": {"rows": rows}, "question": "a → b"}, sweep="s")
        job.log_metrics({} if mi is None else answer(mi))
        job.close("FAILED" if mi is None else "FINISHED")
        writer.send(job.folder, update_sweeps=False)
    writer.update_sweeps()

    (parent,) = (run for run in runs_of(writer.client, "trial") if "mlflow.parentRunId" not in run.data.tags)
    assert (parent.info.run_name, parent.info.status) == ("a → b, sweep over rows", "FAILED")
    assert [file.path for file in writer.client.list_artifacts(parent.info.run_id)] == ["sweep.csv", "sweep.png"]
    table = pd.read_csv(io.StringIO(load_text(f"{parent.info.artifact_uri}/sweep.csv")))
    assert table["rows"].tolist() == ["-5", "90", "200", "1000", "'=cmd($_$)"]
    assert table["mi"].dropna().tolist() == [0, 0.25, 0.5, 0.75]
    assert "    rows=200          0.500   0.400 to  0.600     0.01\n" in parent.data.tags["mlflow.note.content"]


def test_the_plot_runs_along_what_varies_most_with_seeds_as_repeats():
    rows = [
        Row({"seed": str(seed), "bound": bound, "rows": size}, answer(float(size) + seed), "", "FINISHED", "", "")
        for seed in range(5)
        for bound in ("dv", r"$\oops$")
        for size in ("1", "2", "4")
    ]
    figure = draw(rows, ["seed", "bound", "rows"])
    figure.savefig(io.BytesIO())  # a value is no formula
    (axes,) = figure.axes
    assert (axes.get_xlabel(), len(axes.get_legend_handles_labels()[1])) == ("rows", 2)
    assert axes.lines[1].get_xydata().tolist() == [[1, 3], [2, 4], [4, 6]]
