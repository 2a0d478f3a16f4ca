"""A stop signal gives exit code 75 until the job has finished, and 0 after that. A script keeps its own signals."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
from lightning.pytorch import LightningModule

import mine
from tests.end_to_end.processes import CHECKOUT, STEPS, Train, Tripwire, statuses
from tests.helpers import BRIEF, normal

JOB = [*BRIEF, "accelerator=cpu", "data.rows=300", "output_dir=out"]


def signal_at(call, number=signal.SIGTERM):
    """Lightning calls zero_grad after it would have taken over SIGTERM, and before any hook of training."""
    name = {"before training": "zero_grad", "in training": "on_before_zero_grad"}[call]
    original = getattr(LightningModule, name)

    def once(*arguments, **keywords):
        setattr(LightningModule, name, original)
        signal.raise_signal(number)
        return original(*arguments, **keywords)

    setattr(LightningModule, name, once)


def test_a_signal_just_before_training_stops_the_job(tmp_path):
    assert "To resume" in Train(tmp_path, *JOB, prepare=partial(signal_at, "before training")).ends_with(75)
    Train(tmp_path, *JOB).ends_with(0)
    assert statuses(tmp_path / "out") == ["RUNNING", "KILLED", "RUNNING", "FINISHED"]


@pytest.mark.parametrize("sweep", [[], ["--multirun", "seed=0,1"]])
def test_slurms_warning_while_the_config_is_read_requeues_the_job(tmp_path, sweep):
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> calls\n')
    (tmp_path / "scontrol").chmod(0o700)
    env = {"SLURM_JOB_ID": "15", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    Train(tmp_path, *JOB, *sweep, env=env, tripwire=Tripwire("open", "train.yaml", 1, signal.SIGUSR2)).ends_with(75)
    assert (tmp_path / "calls").read_text() == "requeue 15\n"


def test_a_signal_while_columns_are_picked_stops_the_job(tmp_path):
    a, b, noise = normal(3, 400)
    pd.DataFrame({"b": b, "a": a, "y": a + noise}).to_csv(tmp_path / "t.csv", index=False)
    select = ["question=select", "question.count=1", "data=file", "data.path=t.csv", "data.y=y", "output_dir=out"]
    select += [*BRIEF, "accelerator=cpu"]
    assert "To resume" in Train(tmp_path, *select, prepare=partial(signal_at, "in training")).ends_with(75)
    Train(tmp_path, *select).ends_with(0)
    assert json.loads((tmp_path / "out" / "picks.json").read_text())["names"] == ["a"]
    assert statuses(tmp_path / "out") == ["RUNNING", "KILLED", "RUNNING", "FINISHED"]


@pytest.mark.parametrize("sweep", [[], ["--multirun"]])
def test_a_signal_while_the_result_is_written_comes_too_late(tmp_path, sweep):
    tripwire = Tripwire("os.rename", "result.json", 1, signal.SIGTERM)
    assert "Results:" in Train(tmp_path, *JOB, *sweep, tripwire=tripwire).ends_with(0)


def test_so_does_one_while_python_shuts_down():
    program = """
import os, signal
from mine.cluster.signals import stop

class Late:
    def __del__(self, kill=os.kill, pid=os.getpid(), number=signal.SIGTERM):
        kill(pid, number)

stop.listen()
late = Late()
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT).returncode == 0


def estimate(*overrides):
    print(mine.estimate(*normal(2, 300), overrides=[*STEPS, *overrides]), flush=True)


def plain_script(overrides, _):
    estimate(*overrides)


def script_with_a_handler(_):
    signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
    estimate()


@pytest.mark.parametrize(("call", "overrides"), [("before training", []), ("in training", ["output_dir=out"])])
def test_a_script_dies_as_it_would_without_us(tmp_path, call, overrides):
    Train(tmp_path, script=partial(plain_script, overrides), prepare=partial(signal_at, call)).ends_with(
        -signal.SIGTERM
    )


def test_a_script_that_handles_the_signal_gets_its_estimate(tmp_path):
    output = Train(tmp_path, script=script_with_a_handler, prepare=partial(signal_at, "in training")).ends_with(0)
    assert output.startswith("handled\nMutual information")


def test_ctrl_c_reaches_the_caller_and_works_again(monkeypatch):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(LightningModule, "on_before_zero_grad", lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            estimate()
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
