import numpy as np
import pandas as pd
import pytest

from mine import tasks
from scripts import precision
from scripts.bench import accuracy, calibration, estimators, report
from scripts.bench.__main__ import main


def bench(folder, *arguments):
    main([*arguments, "--out", str(folder)])
    (csv,) = folder.glob("*.csv")
    assert csv.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    return pd.read_csv(csv), csv.with_suffix(".md").read_text()


@pytest.mark.parametrize(("dim", "rho"), [(1, 0.9), (2, 0.5), (2, 0.0)])
def test_the_nearest_neighbour_estimate_finds_a_gaussians_truth(dim, rho):
    task = tasks.gaussian(dim, rho)
    assert estimators.ksg(*task.sample(5000)) == pytest.approx(task.mi, abs=0.04)


def test_the_summary_counts_a_nan_as_zero_and_compares_time_with_the_peer():
    table = pd.DataFrame(
        {
            "group": "suite",
            "estimator": ["default", "default", "torch-mist", "torch-mist"],
            "truth": [1.0, 2.0, 1.0, 2.0],
            "estimate": [1.1, 1.98, np.nan, 1.5],
            "seconds": [1.0, 3.0, 10.0, 10.0],
        }
    )
    summary = accuracy.summarise(table)
    assert summary["Mean error"].tolist() == pytest.approx([0.06, 0.75])
    assert summary["Within 0.05"].tolist() == ["1 of 2", "0 of 2"]
    assert summary["Over by more than 0.05"].tolist() == [1, 0]
    assert summary["Not finite"].tolist() == [0, 1]
    assert summary["Speed against torch-mist"].tolist() == ["5.0×", "1.0×"]


def test_unpairing_keeps_the_marginals_and_removes_the_information():
    task = calibration.unpaired(tasks.gaussian(1, 0.9))
    x, y = task.sample(5000)
    assert (task.mi, x.std(), y.std(), (x * y).mean()) == pytest.approx((0, 1, 1, 0), abs=0.05)


def test_calibration_rates_come_from_the_right_runs():
    table = pd.DataFrame(
        {
            "group": 4 * ["independent"] + 4 * ["dependent"],
            "rows": 200,
            "truth": 4 * [0.0] + 4 * [0.5],
            "low": [0.1, 0.1, 0.0, -0.1, 0.4, 0.4, 0.4, 0.4],
            "p_value": [0.01, 0.05, 0.5, 0.9, 0.01, 0.01, 0.01, 0.2],
        }
    )
    (line,) = calibration.summarise(table, ["rows"]).to_dict("records")
    assert [value.split()[0] for value in list(line.values())[2:6]] == ["25.0%", "50.0%", "0.0%", "75.0%"]


def test_accuracy_scores_mine_beside_a_rival_and_resumes(tmp_path, monkeypatch):
    arguments = ["accuracy", "preset=fast", "--only", "wiggly", "--rows", "1000", "--beside", "ksg"]
    table, markdown = bench(tmp_path, *arguments)
    assert table["estimator"].tolist() == ["preset=fast", "ksg"]
    assert table["estimate"].tolist() == pytest.approx([0.413, 0.413], abs=0.12)
    assert "| wiggly-1v1-normal-0.75 | 0.413 |" in markdown
    monkeypatch.setattr(report, "measure", None)
    assert bench(tmp_path, *arguments, "--resume")[1] == markdown


def test_calibration_runs_both_kinds_of_data(tmp_path):
    table, markdown = bench(tmp_path, "calibration", "preset=fast", "--rows", "200", "--runs", "1")
    assert table["truth"].tolist() == pytest.approx([0, tasks.gaussian(1, 0.3).mi])
    assert table["p_value"].between(0, 1).all()
    assert "| 200 | 1 + 1 |" in markdown


def test_the_ablation_shows_what_a_stage_is_worth(tmp_path):
    main(
        [
            "ablation",
            "preset=fast",
            "estimator=critic",
            "training.max_steps=10",
            "--only",
            "unmixing",
            "--out",
            str(tmp_path),
        ]
    )
    (csv,) = tmp_path.glob("*.csv")
    on, off = (part["estimate"].mean() for _, part in pd.read_csv(csv).groupby("estimator", sort=False))
    assert on > off + 1
    assert "| Its ICA | rotated-cubic-2, rotated-cubic-6 |" in csv.with_suffix(".md").read_text()


def test_the_correlation_sweep_covers_both_sizes(tmp_path):
    table, _ = bench(tmp_path, "correlation", "ksg", "--rows", "300", "--every", "6", "--beside")
    assert table["task"].tolist() == [f"gaussian-{dim}-{rho}" for dim in (2, 20) for rho in (-0.99, 0, 0.99)]


@pytest.mark.parametrize("arguments", [["--only", "nothing"], ["--suite", "easy"], ["presett=fast"]])
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["accuracy", *arguments, "--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())


def test_precisions_are_compared_with_fp32_on_the_same_task():
    runs = [(task, name, 1.0, 0.9, 100, 1.0) for task in "ab" for name in precision.PRECISIONS]
    runs[4] = ("b", "bf16", 1.0, 0.8, 100, 0.5)
    table = precision.summarise(
        pd.DataFrame(runs, columns=["task", "precision", "truth", "estimate", "steps", "seconds"])
    )
    assert table["rate / fp32's"].tolist() == [1, 1, 1, 1, 2, 1]
    assert table["estimate - fp32's"].tolist() == pytest.approx([0, 0, 0, 0, -0.1, 0])


@pytest.mark.slow
def test_the_precision_script_runs_all_three():
    runs = precision.measure(["1v1-normal-0.75"], 2000, 1, ["preset=fast"])
    assert runs["estimate"].tolist() == pytest.approx(3 * [0.413], abs=0.08)
    assert (runs["steps"] > 0).all()
