"""Each example runs as a user would run it, and its claim is read back from MLflow."""

import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

EXAMPLES = Path(__file__).parents[2] / "scripts/examples"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")

    def run(name):
        subprocess.run([sys.executable, EXAMPLES / f"{name.replace('-', '_')}.py"], cwd=folder, check=True)
        client = MlflowClient(f"sqlite:///{folder}/mlruns/mlflow.db")
        experiment = client.get_experiment_by_name("examples").experiment_id
        (logged,) = client.search_runs([experiment], f"run_name = '{name}'")
        assert logged.info.status == "FINISHED"
        assert "plot.png" in [artifact.path for artifact in client.list_artifacts(logged.info.run_id)]
        return client, logged

    return run


def test_maximising_beats_the_untrained_encoders(run_example):
    client, run = run_example("maximize-halves")
    accuracy = {point.step: point.value for point in client.get_metric_history(run.info.run_id, "probe/accuracy")}
    assert accuracy[max(accuracy)] > max(accuracy[0] + 0.15, 0.78)


def test_minimising_removes_nine_tenths_of_the_leak_for_three_points_at_most(run_example):
    metrics = run_example("minimize-nuisance")[1].data.metrics
    assert metrics["no_penalty/leak"] > 0.2
    assert metrics["closed_form/leak"] <= 0.1 * metrics["no_penalty/leak"]
    assert metrics["closed_form/accuracy"] >= metrics["no_penalty/accuracy"] - 0.03 > 0.9
