import pytest
import torch

from mine.training.checkpoints import Checkpoints
from tests.end_to_end.processes import SMALL, Train, mlflow_runs, result, statuses

JOB = [*SMALL, "encoder.x._target_=tests.end_to_end.encoders.Decaying", "checkpoint_seconds=0", "output_dir=out"]
JOB += ["data.name=1v1-normal-0.75"]


def test_a_fault_gives_exit_code_3_a_failed_run_and_a_checkpoint_that_resumes(tmp_path):
    output = Train(tmp_path, *JOB, env={"FAULTY_RANK": "0"}, tracked=True).ends_with(3)

    assert "[non_finite]" in output
    (run,) = mlflow_runs(tmp_path)
    assert run.info.status == "FAILED"
    assert "non_finite" in run.data.tags["status_reason"]
    assert not (tmp_path / "out" / "result.json").exists()
    saved = Checkpoints(tmp_path / "out", 0).load()
    assert saved.selection["step"] >= 12
    assert all(torch.isfinite(tensor).all() for tensor in saved.module.values())

    Train(tmp_path, *JOB).ends_with(0)
    assert statuses(tmp_path / "out") == ["RUNNING", "FAILED", "RUNNING", "FINISHED"]
    assert result(tmp_path / "out")["mi"] > 0.2  # the truth is 0.41


@pytest.mark.parametrize("parallel", ["folds", pytest.param("batches", marks=pytest.mark.slow)])
def test_a_fault_on_one_rank_stops_both_with_one_message(tmp_path, parallel):
    output = Train(tmp_path, *JOB, "devices=2", f"parallel={parallel}", env={"FAULTY_RANK": "1"}).ends_with(3)
    assert output.count("[non_finite]") == 1
    assert statuses(tmp_path / "out") == ["RUNNING", "FAILED"]
