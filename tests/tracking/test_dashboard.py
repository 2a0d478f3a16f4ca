"""A real `mine-dashboard`."""

import re
import signal
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from mlflow import MlflowClient

from mine.tracking.dashboard import main
from mine.tracking.tracker import Tracker
from scripts.dashboard_picture import CHROMIUM, browser_page, dashboard
from tests.tracking.helpers import answer, free_port, sent


def test_it_says_where_it_looked_for_runs(here, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mine-dashboard"])
    monkeypatch.setattr("logging.disable", lambda: None)
    with pytest.raises(SystemExit, match="2"):
        main()
    assert f"no runs at {here}/mlruns/mlflow.db" in capsys.readouterr().err


def listeners(pid):
    """The addresses that a process listens on, as the kernel spells them."""
    held = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    rows = [line.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for line in table.read_text().splitlines()]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


def test_only_the_printed_address_opens_the_store(embedded):
    client = MlflowClient(embedded)
    run = client.create_run(client.create_experiment("shown", Path("artifacts").resolve().as_uri())).info
    client.log_text(run.run_id, "a secret", "note.txt")
    with (
        dashboard(".", "--port", str(free_port())) as (process, address),
        requests.Session() as owner,
        requests.Session() as other,
    ):
        parts = urlsplit(address)
        site, (token,) = f"http://{parts.netloc}", parse_qs(parts.query)["token"]
        assert parts.fragment.startswith(f"/experiments/{run.experiment_id}/runs")
        note, delete = f"{site}/get-artifact?path=note.txt&run_uuid={run.run_id}", f"{site}/api/2.0/mlflow/runs/delete"
        assert owner.get(address).ok
        assert owner.get(note).text == "a secret"

        (cookie,) = owner.cookies
        other.cookies.set(cookie.name, cookie.value.partition(".")[0])  # without its signature
        for url in (site, note, f"{note}&token=", f"{note}&token={token[:-1]}", f"{note}&token=é", f"{site}/graphql"):
            assert other.get(url).status_code == 403
        refusal = other.post(delete, json={"run_id": run.run_id})
        assert (refusal.status_code, "mine-dashboard printed" in refusal.text) == (403, True)
        assert client.get_run(run.run_id).info.lifecycle_stage == "active"
        assert owner.post(delete, json={"run_id": run.run_id}).ok
        assert client.get_run(run.run_id).info.lifecycle_stage == "deleted"

        if sys.platform == "linux":
            assert listeners(process.pid) == [f"0100007F:{parts.port:04X}"]
            assert token not in Path(f"/proc/{process.pid}/cmdline").read_text()
            assert not any(path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_in_a_browser_the_answer_outlasts_a_reload_and_back_and_a_description_is_text(writer):
    parent = Tracker("out", "shown", "the batch", {})
    Path("out/questions.csv").write_text("question\r\nfrom the file\r\n")
    parent.describe("<b>bold</b> [a](b) <!-- /mine -->")
    parent.log_artifacts(["out/questions.csv"])
    child = Tracker("out/a", "shown", "the question", {}, parent=parent.folder)
    child.log_metrics(answer(0.321) | {"bound/validation": 0.3})
    for job in (child, parent):
        job.close("FINISHED")
        sent(writer, job.folder)
    with dashboard(".", "--port", str(free_port())) as (_, address), browser_page() as page:
        interval = page.get_by_role("gridcell", name="0.221 to 0.421")
        page.goto(address)
        interval.wait_for()
        assert "token" not in page.url
        page.reload()
        interval.wait_for()

        page.get_by_role("link", name="the batch").click()
        page.get_by_text("<b>bold</b> [a](b) <!-- /mine -->").wait_for()
        page.go_back()
        interval.wait_for()
        page.go_forward()
        with page.expect_popup() as tab:
            page.get_by_role("link", name="questions.csv").click()
        tab.value.get_by_text("from the file").wait_for(timeout=120_000)
        tab.value.close()

        page.goto(address.partition("?")[0] + "#" + address.partition("#")[2])  # a bookmark, without the token
        page.get_by_role("link", name="the question").click()
        page.get_by_role("tab", name="Model metrics").click()
        assert page.get_by_text(re.compile("^(answer|bound|Model metrics \\()")).first.inner_text().startswith("answer")
