"""Nobody should train on the CPU unawares."""

import os
import subprocess

import pytest
from omegaconf import OmegaConf

from mine.cli.sweep import _asks_for_gpus
from tests.end_to_end.processes import CHECKOUT, Train

SLURM = {"partition": "gpus", "gpus_per_node": None, "cpus_per_gpu": None, "gres": None, "additional_parameters": {}}


@pytest.mark.parametrize(
    ("launcher", "variable", "asks"),
    [
        (SLURM, "SBATCH_PARTITION", False),
        (SLURM | {"gpus_per_node": 0}, "OTHER", False),
        (SLURM | {"gres": "scratch:10G"}, "OTHER", False),
        ({"gpus_per_node": None}, "SBATCH_GRES", False),
        (SLURM, "SBATCH_GRES", True),
        (SLURM | {"gpus_per_task": 1}, "OTHER", True),
        (SLURM | {"gres": "gpu:a100:1"}, "OTHER", True),
        (SLURM | {"additional_parameters": {"gpus": 2}}, "OTHER", True),
    ],
)
def test_each_way_to_ask_for_a_gpu_is_known(monkeypatch, launcher, variable, asks):
    monkeypatch.setenv(variable, "gpu:1")
    assert _asks_for_gpus(OmegaConf.create(launcher)) == asks


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["hydra/launcher=slurm"], True),
        (["hydra/launcher=submitit_local"], True),
        (["hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=2"], False),
        (["hydra/launcher=slurm", "accelerator=cpu"], False),
    ],
)
def test_a_launcher_without_gpus_gives_the_words_to_add(tmp_path, arguments, says):
    output = Train(tmp_path, "-m", *arguments, "devices=2", "bound=mine,unknown").ends_with(2)  # so none is submitted
    assert ("add hydra.launcher.gpus_per_node=2." in output) == says


@pytest.mark.parametrize(
    ("variables", "arguments", "says"),
    [({}, [], True), ({}, ["accelerator=cpu"], False), ({"SLURM_JOB_GPUS": "0"}, [], False)],
)
def test_the_template_does_so_too_and_still_runs(tmp_path, variables, arguments, says):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "srun").chmod(0o700)
    counts = dict.fromkeys(["SLURM_CPUS_PER_TASK", "SLURM_NTASKS_PER_NODE", "SLURM_JOB_NUM_NODES"], "1")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **counts, **variables}
    command = ["bash", CHECKOUT / "scripts" / "train.sbatch", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "train.py devices=1" in done.stdout
    assert ("--gpus-per-task=1" in done.stderr) == says
