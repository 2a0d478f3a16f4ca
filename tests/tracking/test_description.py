"""What a run's page says, read back from a real store."""

import math
import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from mine.reporting.summary import WIDTH
from mine.tracking.amend import amend
from mine.tracking.description import _fitted
from mine.tracking.sync import send_all
from mine.tracking.tracker import Tracker
from tests.tracking.helpers import answer, description, sent

RESUME = "To resume, run: python train.py " + "key=value " * 20


def tracker():
    return Tracker("out", "trial", None, {}, {"mine.resume": RESUME})


def test_a_stopped_run_says_why_and_how_to_resume_until_it_has_and_the_users_notes_stay(writer):
    tracker().close("FAILED", "OSError: " + "the disk is full, " * 20)
    run = sent(writer)
    cause, _, resume = description(run).partition(RESUME)
    assert "Failed: OSError: the disk is full" in cause
    assert max(map(len, cause.splitlines())) <= WIDTH + len("    ")
    assert resume
    writer.client.set_tag(run.info.run_id, "mlflow.note.content", f"above\n\n{description(run)}\n\nbelow")

    tracker()._held.close()  # as when it is killed outright
    vanished = description(sent(writer))
    assert all(part in vanished for part in ("Killed: The job ended without closing", RESUME))

    job = tracker()
    job.describe("the answer")
    job.close("FINISHED")
    assert re.sub("<!--.*?-->", "", description(sent(writer))).split() == ["above", "below", "the", "answer"]


def test_a_run_that_a_release_described_is_not_described_twice(writer):
    job = tracker()
    job.describe("the answer")
    job.close("FINISHED")
    writer.client.set_tag(sent(writer).info.run_id, "mlflow.note.content", "notes\n\n    the answer")
    assert re.sub("<!--.*?-->", "", description(sent(writer))).split() == ["notes", "the", "answer"]


def test_a_long_table_keeps_its_leading_rows_whole_and_its_warnings_and_links_to_the_rest(writer):
    rows = [f"column{at:02} {'0.123 ' * 18}end" for at in range(49)]
    job = tracker()
    Path("out/questions.csv").touch()
    job.describe("\n".join([*rows, "", "Warning: the last line"]))
    job.log_artifacts(["out/questions.csv"])
    run = sent(writer)
    shown = [line.strip() for line in description(run).splitlines() if "column" in line]
    assert len(shown) > 30
    assert shown == rows[: len(shown)]
    assert f"and {49 - len(shown)} more lines\n\n    Warning: the last line" in description(run)
    assert f"{run.info.run_id}/artifacts/questions.csv)" in description(run)
    assert len(description(run)) <= 5000


@given(st.lists(st.integers(0, 90), max_size=30), st.integers(0, 600))
def test_any_summary_fits_any_room(lengths, room):
    summary = "\n".join("x" * (length - 10) for length in lengths)
    assert len(_fitted(summary, room)) <= room


def test_the_table_of_runs_has_the_terminals_words(writer):
    cases = {
        "at least 2.000": (answer(2), {"warnings": "few_rows, saturated"}),
        "2.000": (answer(2), {"warnings": "saturated", "conditional": "true"}),
        "none found (0.000)": (answer(-1e-4) | {"p_value": 0.4}, {"warnings": "none"}),
    }
    for at, (expected, (metrics, tags)) in enumerate(cases.items()):
        job = Tracker(f"out{at}", "trial", None, {})
        job.log_metrics(metrics | {"bound/validation": 1})
        job.describe("summary", tags)
        job.close("FINISHED")
        run = sent(writer, job.folder)
        assert run.data.tags["nats"] == expected
        assert run.data.metrics[min(run.data.metrics)] == metrics["mi"]  # the pages sort by name

    amend(Path("out0"), metrics={"p_adjusted": 0.49}, step=0)
    run = sent(writer, "out0")
    assert (run.data.tags["nats"], run.data.tags["p"]) == ("none found (2.000)", "0.49 adjusted")
    assert "none found (2.000), with p = 0.49 adjusted" in description(run)


def test_the_answer_is_listed_before_the_curves_that_came_first(writer):
    job = Tracker("out", "trial", None, {}, {"question": "a → b"})
    job.log_metrics({"bound/validation": 1}, 5)
    assert math.isnan(sent(writer).data.metrics["answer/estimate"])
    job.log_metrics(answer(0.5))
    assert next(iter(sent(writer).data.metrics.items())) == ("answer/estimate", 0.5)


def test_sync_says_that_a_run_was_deleted(writer, embedded, capsys):
    tracker().close("FINISHED")
    writer.client.delete_run(run_id := sent(writer).info.run_id)
    assert send_all([Path("out")], embedded)
    said = capsys.readouterr().out
    assert f"run {run_id} was deleted" in said
    assert "0 of 1 runs are up to date" in said
