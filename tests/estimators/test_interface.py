"""A second estimator needs nothing but the interface."""

import numpy as np
import pytest

import mine
from mine.estimators.base import Estimator, Fit
from tests.end_to_end.processes import mlflow_runs, result
from tests.helpers import gaussian, normal


class Gaussian(Estimator):
    """The log density of y under a linear regression on x, less that of y alone."""

    def fit(self, pairs, splits, runtime):
        x, y = pairs.x.numeric[:], pairs.y.numeric[:][:, 0]
        means = [x @ np.linalg.lstsq(x[split.train], y[split.train])[0] for split in splits]
        noise = [np.var((y - mean)[split.train]) for mean, split in zip(means, splits, strict=True)]

        def score(k, rows):
            return y[rows] ** 2 / (2 * y.var()) - (y[rows] - means[k][rows, None]) ** 2 / (2 * noise[k])

        return Fit(lambda rows: np.stack([score(k, own) for k, own in enumerate(rows)]))


OWN = ["estimator.name=gaussian", f"+estimator._target_={__name__}.Gaussian"]


def test_it_gets_an_interval_a_p_value_a_result_file_and_an_mlflow_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = mine.estimate(*gaussian(1, 0.9, 2000), overrides=[*OWN, "output_dir=out"])
    assert found.interval[0] < 0.830 < found.interval[1] < found.interval[0] + 0.15
    assert found.p_value < 0.001
    assert (result(tmp_path / "out")["mi"], mine.Result.read("out").estimator) == (found.mi, "gaussian")
    (run,) = mlflow_runs(tmp_path)
    assert (run.info.status, run.data.metrics["mi"]) == ("FINISHED", found.mi)


def test_it_gets_conditional_information():
    z, a, b = normal(3, 3000)
    assert mine.estimate(z + a, z + a + b, given=z, overrides=OWN).mi == pytest.approx(np.log(2) / 2, abs=0.05)


@pytest.mark.parametrize("override", ["estimator.name=nowhere", "+estimator._target_=math.pi"])
def test_an_unknown_estimator_is_named(override):
    with pytest.raises(mine.InputError, match=override.split("=")[1]):
        mine.estimate(*gaussian(1, 0.9, 100), overrides=[override])
