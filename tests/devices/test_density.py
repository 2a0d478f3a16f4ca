import numpy as np
import pandas as pd
import pytest

from tests.devices.test_estimates import LABEL, X, Y, as_on_the_cpu, on
from tests.helpers import gaussian, normal

DENSITY = ["estimator=density", "estimator.hidden=[16]", "training.folds=2"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_numbers_and_codes(precision):
    table = pd.DataFrame({"a": Y[:, 0], "b": Y[:, 1].round(1), "site": np.array(["n", "s", "w"])[LABEL]})
    result = as_on_the_cpu(np.c_[X, normal(len(X), 2, seed=7)], table, *DENSITY, f"precision={precision}")
    assert result.mi == pytest.approx(1.022, abs=0.2)


def test_a_wide_side():
    wide = X @ normal(2, 80) + 0.1 * normal(len(X), 80, seed=7)
    assert 0.5 < as_on_the_cpu(wide, Y, *DENSITY).mi < 1.15


def test_a_second_opinion_in_fp16():
    result = on("gpu", *gaussian(6, 0.995, 600), *DENSITY[1:], "precision=fp16")
    assert result.mi < 12
    assert result.best_estimate == pytest.approx(13.823, rel=0.05)
