"""No row's value reaches the store."""

import json
import textwrap
from pathlib import Path

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from mine.tracking.redaction import Redactor
from mine.tracking.tracker import Tracker
from tests.end_to_end.processes import STEPS, Train, mlflow_runs
from tests.helpers import normal
from tests.tracking.helpers import sent


def test_nothing_in_the_store_holds_a_cell_of_the_table(tmp_path):
    """The store is searched as bytes, so that tags, params, datasets and any new artifact are all covered."""
    salary, noise = normal(2, 200)
    table = pd.DataFrame({"salary": (60_000 + 9_000 * salary).round(3), "spent": (7_000 + 900 * noise).round(3)})
    table["typed"] = ["4O17.25", *(table["salary"] + 1_000).round(3)[1:]]  # its question fails, quoting the cell
    table["person"] = [f"patient-{at:04}" for at in range(200)]
    table["fixed"] = "same-for-all"
    (tmp_path / "pay.csv").write_text(table.to_csv(index=False) + "Ada O'Hara left early,,,,\n")  # taken for a note
    data = ["data=file", "data.path=pay.csv", "data.x=[salary,typed,fixed]", "data.y=spent", "data.groups=person"]
    options = [*STEPS, *data, "question=screen", "evaluation.pointwise=true", "output_dir=out"]
    output = Train(tmp_path, *options, tracked=True).ends_with(0)
    assert "4O17.25" in output
    assert "Hara" in output
    assert list(tmp_path.glob("out/*/pointwise.csv"))

    files = [path for path in (tmp_path / "mlruns").rglob("*") if path.is_file()]
    assert {"mlflow.db", "result.json", "questions.csv", "config.yaml", "MLmodel"} <= {path.name for path in files}
    assert "pointwise.csv" not in {path.name for path in files}
    numbers = table[["salary", "spent"]].to_numpy().ravel()
    spellings = [str(cell).encode() for cell in [*table.to_numpy().ravel(), "Hara"]]
    in_binary = [number.tobytes() for number in numbers]
    for path in files:
        content = path.read_bytes()
        assert [cell for cell in spellings + in_binary if cell in content] == [], path
    (parent,) = (run for run in mlflow_runs(tmp_path) if "mlflow.parentRunId" not in run.data.tags)
    assert "'typed'" in parent.data.tags["mlflow.note.content"]


def test_the_cause_of_a_failure_keeps_its_column_and_loses_its_cell(writer):
    job = Tracker("out", "trial", None, {"data": {"y": "effect"}}, names=["dose"])
    Path("out/result.json").write_text(original := json.dumps({"warnings": [{"message": "'dose' has 'Ada'."}]}))
    job.log_artifacts(["out/result.json"])
    job.close("FAILED", "ValueError: 'dose' and 'effect' hold 'Ada' and 'do'")
    run = sent(writer)
    assert run.data.tags["status_reason"] == "ValueError: 'dose' and 'effect' hold '…' and '…'"
    uploaded = Path(run.info.artifact_uri.removeprefix("file://"), "result.json")
    assert json.loads(uploaded.read_bytes()) == {"warnings": [{"message": "'dose' has '…'."}]}
    assert Path("out/result.json").read_text() == original


@given(st.text() | st.text("a '\"\\\n", max_size=9), st.integers(30, 60))
def test_any_cell_is_withheld_from_a_wrapped_message_and_our_own_words_stay(cell, width):
    message = "The folds' best guess's range is 'at least', as \"Bob's\" has {} at line 3."
    wrapped = textwrap.fill(message.format(repr(f"<{cell}>")), width, subsequent_indent="  ", break_long_words=False)
    assert " ".join(Redactor(["Bob's"]).text(wrapped).split()) == message.format("'…'")
