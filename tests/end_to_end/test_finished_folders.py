"""A finished folder is only ever read: it shows its result, or refuses data that has changed."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mine
from tests.end_to_end.processes import Train
from tests.helpers import BRIEF, normal

QUESTIONS = {
    "single": ["data.x=a"],
    "screen": [],
    "select": ["question.count=1"],
    "lags": ["data.x=a", "question.lags=[0,1]"],
    "transfer": ["data.x=a", "question.lags=[1]"],
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def make_read_only():
    """Root ignores permissions, so the interpreter refuses in the file system's place."""

    def refuse(event, arguments):
        writes = (event == "open" and arguments[2] & _WRITING) or event in ("os.mkdir", "os.rename", "os.remove")
        if writes and isinstance(arguments[0], str | Path) and Path(arguments[0]).resolve().is_relative_to(Path.cwd()):
            raise PermissionError(13, "Read-only", str(arguments[0]))

    sys.addaudithook(refuse)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def estimates_in(output):
    return re.findall(r".*\d\.\d+ +to +-?\d\.\d+.*", output)


@pytest.mark.parametrize("kind", QUESTIONS)
def test_each_kind_of_question(tmp_path, kind):
    a, b, noise = normal(3, 300)
    arrays = {"a": a, "b": b, "empty": np.full(300, np.nan), "y": a + noise}
    np.savez(tmp_path / "data.npz", **arrays)
    job = [f"question={kind}", *QUESTIONS[kind], "data=file", "data.path=data.npz", "data.y=y", "output_dir=out"]
    job += [*BRIEF, "accelerator=cpu", "progress=false"]
    first = Train(tmp_path, *job).ends_with(0)
    before = snapshot(tmp_path / "out")  # it holds the record from which MLflow is told everything

    again = Train(tmp_path, *job, tracked=True, prepare=make_read_only).ends_with(0)
    assert "stored result" in again
    assert estimates_in(again) == estimates_in(first) != []

    for changed in [{"y": a - noise}, *([{"b": -b}, {"empty": b}] if kind == "screen" else [])]:
        np.savez(tmp_path / "data.npz", **arrays | changed)
        assert "holds a finished run on different data" in Train(tmp_path, *job, tracked=True).ends_with(2)
    assert snapshot(tmp_path / "out") == before
    assert not (tmp_path / "mlruns").exists()


def test_a_selection_whose_measuring_rows_changed(tmp_path):
    x, noise = normal(300, 2), normal(300, seed=1)
    overrides = [*BRIEF, f"output_dir={tmp_path}", "data.time=true", "tracking.enabled=false"]
    mine.select(x, x[:, 0] + noise, count=1, overrides=overrides)
    before, noise[-1] = snapshot(tmp_path), 0
    with pytest.raises(mine.InputError, match="different data: the input of 'x0'"):
        mine.select(x, x[:, 0] + noise, count=1, overrides=overrides)
    assert snapshot(tmp_path) == before


def test_a_probe(tmp_path):
    x = torch.tensor(normal(200, 2), dtype=torch.float32)
    overrides = [*BRIEF, f"output_dir={tmp_path}", "tracking.enabled=false"]

    def probe(labels):
        model = torch.nn.Sequential(torch.nn.Tanh())
        return mine.probe(model, [(x, labels)], ["0"], about_input=True, overrides=overrides)

    first, before = probe(x[:, 0] > 0), snapshot(tmp_path)
    assert isinstance(first, mine.Answers)
    assert pd.read_csv(tmp_path / "questions.csv").columns.tolist() == first.table.columns.tolist()
    pd.testing.assert_frame_equal(probe(x[:, 0] > 0).table, first.table)
    with pytest.raises(mine.InputError, match="finished run on different data"):
        probe(x[:, 1] > 0)
    assert snapshot(tmp_path) == before
