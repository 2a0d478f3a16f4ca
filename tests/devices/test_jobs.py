"""`train.py` on the GPU: from a file to a result, in each precision, and through a stop."""

import multiprocessing
import signal

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import mine
from tests import simulated_cuda
from tests.end_to_end import processes
from tests.end_to_end.processes import Tripwire, numbers, result, statuses
from tests.helpers import skewed

SHORT = ["preset=fast", "accelerator=gpu", "training.batch_size=64", "evaluation.negatives=128"]
PRECISIONS = ["fp32", "bf16", "fp16"]


@pytest.fixture
def train(tmp_path):
    """Runs the command in a process of its own, and returns the output folder."""
    if simulated_cuda.is_installed():
        multiprocessing.set_forkserver_preload(["tests.simulated_cuda.on_import", *processes.PRELOADED])

    def run(*arguments, out="out", code=0, tripwire=None):
        command = [*SHORT, *arguments, f"output_dir={out}"]
        processes.Train(tmp_path, *command, tripwire=tripwire).ends_with(code)
        return tmp_path / out

    return run


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_csv_file(train, tmp_path, precision):
    load_diabetes(as_frame=True, scaled=False).frame.to_csv(tmp_path / "diabetes.csv", index=False)
    data = ["data=file", "data.path=diabetes.csv", "data.y=[target]"]
    stored = mine.Result.read(train(*data, "training.max_steps=10", f"precision={precision}"))
    assert (stored.device[:5], stored.precision) == ("cuda:", precision)
    assert stored.mi == pytest.approx(0.33, abs=0.08)  # -log(1 - R²) / 2, where a linear fit has R² near 0.49
    assert stored.critic is not None


@pytest.mark.parametrize(
    "precision", [pytest.param(name, marks=[pytest.mark.slow] * (name != "fp16")) for name in PRECISIONS]
)
def test_the_digit_images(train, precision):
    small = ["encoder.widths=[8,16]", "training.max_steps=30", "training.learning_rate=0.03", "training.folds=2"]
    stored = result(train("experiment=digits", *small, f"precision={precision}"))
    assert stored["device"].startswith("cuda:")
    assert 0.2 < stored["mi"] < np.log(10)


def test_a_job_that_is_stopped_in_each_fit_ends_as_if_it_never_was(train, tmp_path):
    np.savetxt(tmp_path / "pairs.csv", np.transpose(skewed(1200)), delimiter=",", header="a,b", comments="")
    job = ["data=file", "data.path=pairs.csv", "data.y=[b]", "precision=fp16", "training.max_steps=16"]
    whole = train(*job, out="whole")
    for checkpoint in ("fit.ckpt", "fit-correction.ckpt"):
        train(*job, "checkpoint_seconds=0", code=75, tripwire=Tripwire("os.rename", checkpoint, 3, signal.SIGTERM))
    resumed = train(*job)
    assert statuses(resumed) == ["RUNNING", "KILLED"] * 2 + ["RUNNING", "FINISHED"]
    assert result(resumed)["curves"]["steps"] == result(whole)["curves"]["steps"]
    # A GPU adds in no fixed order.
    tolerance = 0 if simulated_cuda.is_installed() else 0.01
    assert result(resumed)["curves"]["training"] == pytest.approx(result(whole)["curves"]["training"], abs=tolerance)
    assert numbers(resumed)["mi"] == pytest.approx(numbers(whole)["mi"], abs=tolerance)
