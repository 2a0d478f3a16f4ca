import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from mlflow.types import Schema

import mine
from tests.end_to_end.processes import SMALL, STEPS, Train, mlflow_client, mlflow_runs, result


def test_a_users_file_gives_the_same_number_as_estimate_and_a_complete_run(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2)).round(6)
    y = (x[:, :1] + np.random.default_rng(1).normal(size=(600, 1))).round(6)
    columns = ["temp (C)", "1.10", "größe"]
    pd.DataFrame(np.hstack([x, y]), columns=columns).to_csv(tmp_path / "données.csv", index=False)
    file = ["data=file", "data.path=données.csv", "data.x=[temp (C),1.10]", "data.y=[größe]"]
    plain_terminal = {"PYTHONIOENCODING": "ascii"}

    output = Train(tmp_path, *file, *STEPS, "seed=3", tracked=True, fresh=True, env=plain_terminal).ends_with(0)

    assert {path.name for path in tmp_path.iterdir()} == {"données.csv", "outputs", "mlruns"}
    (folder,) = (tmp_path / "outputs").iterdir()
    assert result(folder)["mi"] == mine.estimate(x, y, seed=3, overrides=STEPS).mi
    assert re.search(rf"600 rows.*temp \(C\).*Encoders.*nats.*outputs/{folder.name}.*dashboard", output, re.DOTALL)
    (run,) = mlflow_runs(tmp_path)
    assert (run.info.run_id, run.info.status) == (result(folder)["mlflow_run_id"], "FINISHED")
    assert (output.splitlines()[0], result(folder)["device"], run.data.tags["device"]) == ("Device: cpu", "cpu", "cpu")
    assert result(folder)["mi"] in run.data.metrics.values()
    artifacts = {artifact.path for artifact in mlflow_client(tmp_path).list_artifacts(run.info.run_id)}
    assert {"result.json", "estimate.png", "critic.safetensors", "config.yaml", "model"} <= artifacts
    assert run.info.run_name == "temp (C), 1.10 → größe"
    assert f"Mutual information: {result(folder)['mi']:.3f}" in run.data.tags["mlflow.note.content"]
    datasets = {each.tags[0].value: each.dataset for each in run.inputs.dataset_inputs}
    digest = json.loads((folder / "job.json").read_text())["data"]
    for side, names in {"x": columns[:2], "y": columns[2:]}.items():
        dataset = datasets.pop(side)
        assert (dataset.name, dataset.digest) == ("données.csv", f"{digest}-{side}")
        assert json.loads(dataset.source) == {"uri": str(tmp_path / "données.csv")}
        assert Schema.from_json(json.dumps(json.loads(dataset.schema)["mlflow_colspec"])).input_names() == names
    assert not datasets


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["sed=1"], {}, "'sed'.*no such key"),
        (["+typo=1"], {}, "typo"),
        (["bound=mein"], {}, "bound/mein.*infonce"),
        (["seed=0,1"], {}, "--multirun"),
        (["table.csv"], {}, "data.path=table.csv"),
        (["precision=fp8"], {}, "precision"),
        (["data=file", "data.path=gone.csv", "data.x=[a]", "data.y=[b]"], {}, "gone.csv"),
        (["data.rows=5"], {}, "rows"),
        (["accelerator=gpu", "devices=64"], {}, "64 CUDA.*this process sees 0.*accelerator=cpu"),
        (["num_nodes=2"], {}, "srun or torchrun"),
        (["devices=2"], {"SLURM_NTASKS": "1", "SLURM_PROCID": "0"}, "world size of 1.*make 2"),
        (["output_dir=/dev/null/out"], {}, "/dev/null/out"),
        (["--config-dir", "gone"], {}, "gone"),
        (["--multirun", "bound=mine,mein", "output_dir=null"], {}, "bound/mein"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, arguments, env, message):
    output = Train(tmp_path, *arguments, env=env, tracked=True).ends_with(2)
    assert re.search(f"Error: .*{message}", output, re.DOTALL)
    assert output.count("Error: ") == 1
    assert [path for path in tmp_path.rglob("*") if path.name != "outputs"] == []


def test_help_and_cfg_show_the_config_with_ones_own_files(tmp_path):
    (tmp_path / "own" / "experiment").mkdir(parents=True)
    (tmp_path / "own" / "experiment" / "ours.yaml").write_text("# @package _global_\nseed: 7\n")
    assert re.search("experiment: .*ours.*seed: 0", Train(tmp_path, "--help", "-cd", "own").ends_with(0), re.DOTALL)
    shown = Train(tmp_path, "experiment=ours", "--cfg", "job", "devices=3", "--config-dir", "own").ends_with(0)
    assert {"seed": 7, "devices": 3}.items() <= yaml.safe_load(shown).items()
    assert [path.name for path in tmp_path.iterdir()] == ["own"]


def test_a_finished_result_is_shown_again_and_never_overwritten(tmp_path):
    Train(tmp_path, *SMALL, "output_dir=out").ends_with(0)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("[!.]*")}

    assert "already finished" in Train(tmp_path, *SMALL, "output_dir=out", "progress=false").ends_with(0)
    assert "seed was 0 and is now 1" in Train(tmp_path, *SMALL, "output_dir=out", "seed=1").ends_with(2)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("[!.]*")} == before


def test_tracking_can_be_off(tmp_path):
    output = Train(tmp_path, *SMALL, "output_dir=out", "tracking.enabled=false", tracked=True).ends_with(0)
    assert "Dashboard" not in output
    assert result(tmp_path / "out")["mlflow_run_id"] is None
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
