import subprocess
import sys

import pytest

import mine
from tests.end_to_end.processes import TRAIN, Train, mlflow_runs, result

# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.STDOUT)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def run_bare(cwd):
    """The result of a bare `python train.py`, its output and its peak memory in bytes."""
    run = subprocess.run(
        [sys.executable, "-c", MEASURED, sys.executable, TRAIN], cwd=cwd, text=True, capture_output=True
    )
    assert run.returncode == 0, run.stdout
    (folder,) = (cwd / "outputs").iterdir()
    return result(folder), run.stdout, int(run.stdout.split()[-1]) * (1 if sys.platform == "darwin" else 1024)


def test_the_default_run_is_sane_and_small_and_two_ranks_agree_with_it(tmp_path, tmp_path_factory):
    one, output, memory = run_bare(tmp_path_factory.mktemp("one_rank"))
    assert 0.7 * one["true_mi"] < one["mi"] < one["true_mi"] + 0.05
    assert all(word in output for word in ("Training", "nats", "bits", f"{one['true_mi']:.3f}", "Results", "Dashboard"))
    assert memory < 1.5e9

    output = Train(tmp_path, "devices=2", "accelerator=cpu", tracked=True).ends_with(0)
    (folder,) = (tmp_path / "outputs").iterdir()
    two = result(folder)
    assert (two["world_size"], two["rows"]) == (2, one["rows"])
    assert two["mi"] == pytest.approx(one["mi"], abs=0.03)
    assert len(two["fold_estimates"]) == len(two["curves"]["validation"][-1]) == 5
    scores = mine.load_critic(folder).score(*mine.tasks.get("ring").sample(2000, seed=1))
    assert scores.mean() == pytest.approx(two["mi"], abs=0.06)
    assert output.count("Results") == 1
    assert [(run.info.run_id, run.info.status) for run in mlflow_runs(tmp_path)] == [(two["mlflow_run_id"], "FINISHED")]
