import os
import random
import resource
import shlex
import signal
import time

import numpy as np
import pytest

import mine
from tests.end_to_end.processes import (
    SMALL,
    STEPS,
    TIMEOUT,
    Train,
    Tripwire,
    mlflow_runs,
    numbers,
    recorded,
    state,
    statuses,
    wait_until,
)
from tests.helpers import skewed

SAVING = ["checkpoint_seconds=0", "output_dir=out"]  # a checkpoint at each step, so the nth one is step n
JOB = [*SMALL, *SAVING]


def at_step(step, number):
    return Tripwire("os.rename", ".ckpt", step, number)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("uninterrupted")
    Train(cwd, *SMALL, "output_dir=out").ends_with(0)
    return cwd / "out"


def curves(folder):
    events = recorded(folder, "metrics")
    return sorted((name, event["step"], value) for event in events for name, value in event["metrics"].items())


def test_each_signal_saves_and_the_printed_command_resumes_the_same_mlflow_run(tmp_path, uninterrupted):
    first = Train(tmp_path, *SMALL, "checkpoint_seconds=0", tracked=True, tripwire=at_step(7, signal.SIGTERM))
    arguments = shlex.split(first.ends_with(75).split("To resume, run: ")[1])[2:]
    (killed,) = mlflow_runs(tmp_path)
    assert killed.info.status == "KILLED"
    assert all(part in killed.data.tags["mlflow.note.content"] for part in ("SIGTERM", shlex.join(arguments)))

    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        assert number.name in Train(tmp_path, *arguments, tripwire=at_step(13, number)).ends_with(75)
    Train(tmp_path, *arguments, "checkpoint_seconds=30", "progress=false", tracked=True).ends_with(0)

    (folder,) = (tmp_path / "outputs").iterdir()
    assert numbers(folder) == numbers(uninterrupted)
    assert curves(folder) == curves(uninterrupted)
    assert statuses(folder) == ["RUNNING", "KILLED"] * 4 + ["RUNNING", "FINISHED"]
    (run,) = mlflow_runs(tmp_path)
    assert (run.info.run_id, run.info.status) == (killed.info.run_id, "FINISHED")


@pytest.mark.parametrize(
    "tripwire",
    [
        pytest.param(Tripwire("os.rename", "job.json", 1, signal.SIGTERM), id="before training"),
        pytest.param(at_step(59, signal.SIGTERM), id="on the last step"),
        pytest.param(at_step(61, signal.SIGTERM), id="before scoring"),
    ],
)
def test_a_stop_in_any_phase_changes_nothing(tmp_path, uninterrupted, tripwire):
    Train(tmp_path, *JOB, tripwire=tripwire).ends_with(75)
    assert statuses(tmp_path / "out")[-1] == "KILLED"
    Train(tmp_path, *JOB).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(uninterrupted)


def test_kill_9_at_any_moment_changes_nothing(tmp_path, uninterrupted):
    seeded = random.Random(0)
    moments = [
        Tripwire("os.rename", "job.json", 1, signal.SIGKILL),
        *(at_step(seeded.randint(2, 12), signal.SIGKILL) for _ in range(3)),
        *(Tripwire("open", ".ckpt.tmp", seeded.randint(2, 12), signal.SIGKILL) for _ in range(2)),
        Tripwire("os.rename", "result.json", 1, signal.SIGKILL),
        Tripwire("os.rename", "job.json", 1, signal.SIGKILL),  # the result is written, but not yet marked as finished
    ]
    for tripwire in moments:
        Train(tmp_path, *JOB, tripwire=tripwire).ends_with(-signal.SIGKILL)
    Train(tmp_path, *JOB).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(uninterrupted)
    assert curves(tmp_path / "out") == curves(uninterrupted)
    assert statuses(tmp_path / "out")[-1] == "FINISHED"


def test_both_fits_of_a_conditional_estimate_resume_exactly_in_fp16(tmp_path):
    z, *noise = np.random.default_rng(0).normal(size=(3, 400))
    np.savez(tmp_path / "data.npz", x=z + noise[0], y=z + noise[0] + noise[1], z=z)
    file = ["data=file", "data.path=data.npz", "data.x=x", "data.y=y", "data.given=z", "precision=fp16"]
    job = [*file, *STEPS, *SAVING, "training.max_steps=20"]
    Train(tmp_path, *job, "output_dir=straight").ends_with(0)

    Train(tmp_path, *job, tripwire=at_step(9, signal.SIGTERM)).ends_with(75)
    Train(tmp_path, *job, tripwire=at_step(18, signal.SIGTERM)).ends_with(75)
    assert len(list(tmp_path.glob("out/checkpoints/*.ckpt"))) == 2
    Train(tmp_path, *job).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(tmp_path / "straight")


def test_a_stop_in_the_correction_changes_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", **dict(zip("xy", skewed(2000), strict=True)))
    job = ["data=file", "data.path=data.npz", *STEPS, *SAVING, "training.max_steps=100", "training.ensemble=2"]
    Train(tmp_path, *job, "checkpoint_seconds=30", "output_dir=straight").ends_with(0)
    assert mine.load_critic(tmp_path / "straight").parts[0].architecture.is_corrected

    Train(tmp_path, *job, tripwire=Tripwire("os.rename", "correction.ckpt", 13, signal.SIGTERM)).ends_with(75)
    Train(tmp_path, *job, tripwire=Tripwire("os.rename", "correction.ckpt", 13, signal.SIGKILL)).ends_with(-9)
    Train(tmp_path, *job).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(tmp_path / "straight")
    assert curves(tmp_path / "out") == curves(tmp_path / "straight")
    logged = [step for name, step, _ in curves(tmp_path / "out") if name == "bound/validation"]
    assert logged == mine.Result.read(tmp_path / "out").curves.steps


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))


def test_a_full_disk_loses_nothing(tmp_path, uninterrupted):
    Train(tmp_path, *JOB, tripwire=at_step(50, signal.SIGTERM)).ends_with(75)
    (checkpoint,) = tmp_path.glob("out/checkpoints/*")
    saved = checkpoint.read_bytes()

    output = Train(tmp_path, *JOB, "progress=false", prepare=fill_the_disk).ends_with(75)
    assert output.count("Could not save") == 1
    assert "The disk is full" in output
    assert checkpoint.read_bytes() == saved
    assert not (tmp_path / "out" / "result.json").exists()

    Train(tmp_path, *JOB).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(uninterrupted)


def test_a_changed_config_changed_data_and_a_damaged_checkpoint_are_each_named(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    file = ["data=file", "data.path=data.npz", "data.x=x", "data.y=y"]
    job = [*file, *STEPS, *SAVING]
    np.savez(tmp_path / "data.npz", x=x, y=x + noise)
    Train(tmp_path, *job, tripwire=at_step(2, signal.SIGTERM)).ends_with(75)
    (checkpoint,) = tmp_path.glob("out/checkpoints/*")
    saved = checkpoint.read_bytes()

    assert "training.max_steps was 60 and is now 61" in Train(tmp_path, *job, "training.max_steps=61").ends_with(2)
    np.savez(tmp_path / "data.npz", x=x, y=x - noise)
    assert "different data" in Train(tmp_path, *job).ends_with(2)
    assert checkpoint.read_bytes() == saved

    np.savez(tmp_path / "data.npz", x=x, y=x + noise)
    checkpoint.write_bytes(saved[:-100])
    assert f"{checkpoint.name} is damaged" in Train(tmp_path, *job).ends_with(2)
    assert statuses(tmp_path / "out") == ["RUNNING", "KILLED"]


def test_a_second_live_job_is_refused_and_the_first_goes_on(tmp_path, uninterrupted):
    with Train(tmp_path, *JOB, tripwire=at_step(2, signal.SIGSTOP)) as first:
        wait_until(lambda: state(first.pid).startswith("T"))
        assert "Another job is running in out" in Train(tmp_path, *JOB).ends_with(2)
        os.kill(first.pid, signal.SIGCONT)
        first.ends_with(0)
    assert numbers(tmp_path / "out") == numbers(uninterrupted)


def test_a_signal_while_reading_stops_at_once(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")  # too short: reading it to the end would give exit code 2
    file = ["data=file", "data.path=table.csv", "data.x=a", "data.y=b"]
    Train(tmp_path, *file, tripwire=Tripwire("open", "table.csv", 1, signal.SIGINT)).ends_with(75)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


@pytest.mark.parametrize(("number", "calls"), [(signal.SIGUSR2, "requeue 12_3\n"), (signal.SIGTERM, "")])
def test_only_slurms_warning_requeues_and_the_job_finds_its_folder_again(tmp_path, uninterrupted, number, calls):
    (tmp_path / "calls").touch()
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> calls\n')
    (tmp_path / "scontrol").chmod(0o755)
    array = {"SLURM_JOB_ID": "15", "SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "3"}
    env = {**array, "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    Train(tmp_path, *SMALL, "checkpoint_seconds=0", env=env, tripwire=at_step(5, number)).ends_with(75)
    assert (tmp_path / "calls").read_text() == calls
    Train(tmp_path, *SMALL, "checkpoint_seconds=0", env=env).ends_with(0)
    (folder,) = tmp_path.glob("outputs/slurm-12_3-*")
    assert statuses(folder) == ["RUNNING", "KILLED", "RUNNING", "FINISHED"]
    assert numbers(folder) == numbers(uninterrupted)


def test_a_resumed_job_takes_its_maps_from_the_checkpoint(tmp_path, uninterrupted):
    Train(tmp_path, *JOB, tripwire=at_step(20, signal.SIGTERM)).ends_with(75)
    Train(tmp_path, *JOB, prepare=change_the_preprocessing).ends_with(0)
    assert numbers(tmp_path / "out") == numbers(uninterrupted)


def change_the_preprocessing():
    from mine.estimators.critic.preprocessing import fit

    fit.INPUT_ENERGY /= 100


def stall_while_mapping_rows():
    from mine.estimators.critic.inputs import Inputs

    Inputs._compute_all = lambda *_: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(2 * TIMEOUT))


def test_a_signal_stops_a_long_stage_that_has_nothing_to_save(tmp_path):
    Train(tmp_path, *JOB, prepare=stall_while_mapping_rows).ends_with(75)
    assert statuses(tmp_path / "out")[-1] == "KILLED"
