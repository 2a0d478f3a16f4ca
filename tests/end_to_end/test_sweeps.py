import os
import re
import shlex
import signal

import yaml

from tests.end_to_end.processes import SMALL, Train, Tripwire, assert_grouped, mlflow_runs, numbers, result, statuses


def test_a_failure_does_not_end_a_sweep_and_an_interrupted_sweep_resumes(tmp_path):
    in_job_2 = Tripwire("os.rename", "/2/job.json", 1, signal.SIGTERM)
    first = Train(tmp_path, *SMALL, "--multirun", "data.rows=300,5,400,500", tripwire=in_job_2)
    arguments = shlex.split(first.ends_with(75).split("To resume, run: ")[1])[2:]
    (sweep,) = (tmp_path / "outputs").iterdir()
    assert {path.name for path in sweep.iterdir()} == {"0", "2", "multirun.yaml"}

    output = Train(tmp_path, *arguments).ends_with(2)

    assert [result(sweep / job)["rows"] for job in "023"] == [300, 400, 500]
    assert statuses(sweep / "0") == ["RUNNING", "FINISHED"]
    assert re.search(r"0  data.rows=300 +-?\d\.\d+ nats.*\n +1  data.rows=5 +bad input", output)


def test_submitits_local_executor_runs_a_grouped_sweep(tmp_path):
    sweep = ["-m", "hydra/launcher=submitit_local", "seed=0,oops,1", "output_dir=out"]
    output = Train(tmp_path, *SMALL, *sweep, tracked=True).ends_with(2)

    assert re.search("seed=oops +bad input", output)
    assert_grouped(tmp_path, [tmp_path / "out" / job for job in "02"])
    runs = {run.info.run_name: run for run in mlflow_runs(tmp_path)}
    parent = runs.pop("ring: x → y, sweep over seed")
    assert set(runs) == {"seed=0: ring: x → y", "seed=1: ring: x → y"}
    assert parent.info.status == "FAILED"
    assert "Of 3 jobs: 2 finished, 1 never trained." in parent.data.tags["mlflow.note.content"]
    assert sorted(each.tags[0].value for each in parent.inputs.dataset_inputs) == ["x", "y"]
    Train(tmp_path, *SMALL, "seed=1", "output_dir=alone").ends_with(0)
    assert numbers(tmp_path / "out" / "0") != numbers(tmp_path / "out" / "2") == numbers(tmp_path / "alone")


def test_a_sweep_that_slurm_refuses_says_that_nothing_was_submitted(tmp_path):
    sweep = ["-m", "hydra/launcher=slurm", "seed=0,1", "accelerator=cpu"]
    (programs := tmp_path / "bin").mkdir()
    assert "Nothing was submitted, because there is no sbatch" in Train(
        tmp_path, *sweep, env={"PATH": str(programs)}
    ).ends_with(2)

    for name in ("sbatch", "srun"):
        (programs / name).write_text("#!/bin/sh\necho 'sbatch: error: Invalid account' >&2\nexit 1\n")
        (programs / name).chmod(0o700)
    output = Train(tmp_path, *sweep, env={"PATH": f"{programs}:{os.environ['PATH']}"}).ends_with(2)
    assert re.search("Error: Nothing was submitted.*\nsbatch: error: Invalid account", output)
    assert "lost" not in output


def test_the_slurm_launcher_asks_for_a_task_for_each_device(tmp_path):
    show = ["--cfg", "all", "--package", "hydra.launcher", "--resolve"]
    launcher = yaml.safe_load(Train(tmp_path, "hydra/launcher=slurm", "devices=4", "num_nodes=2", *show).ends_with(0))
    assert (launcher["nodes"], launcher["tasks_per_node"]) == (2, 4)
    assert launcher["_target_"].endswith("SlurmLauncher")


def test_a_config_can_ask_for_a_sweep(tmp_path):
    (tmp_path / "own" / "experiment").mkdir(parents=True)
    sweep = "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {data.rows: '5,6'}}}"
    (tmp_path / "own" / "experiment" / "ours.yaml").write_text(sweep)
    for more, jobs in ([], 2), (["seed=0,1"], 4):
        assert Train(tmp_path, "-cd", "own", "experiment=ours", *more).ends_with(2).count("bad input") == jobs
