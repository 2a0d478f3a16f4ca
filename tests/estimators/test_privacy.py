"""A saved critic is uploaded and shared, so it must hold no row's value."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors

import mine
from tests.helpers import brief, normal

ROWS = 400


def numbers_in(path):
    with safetensors.safe_open(path, "np") as file:
        tensors = [file.get_tensor(name).ravel().astype(float) for name in file.keys()]  # noqa: SIM118
        in_header = []
        json.loads(file.metadata()["mine"], parse_float=in_header.append, parse_int=in_header.append)
    return np.concatenate([*tensors, np.array(in_header, float)])


@pytest.mark.parametrize("step", [0.01, 1, 500])
@pytest.mark.parametrize("against", ["number", "label"])
def test_no_salary_is_in_the_file(tmp_path, step, against):
    skill, noise = normal(2, ROWS)
    salary = (np.exp(11 + 0.4 * skill) / step).round() * step
    y = skill + noise if against == "number" else np.array(["low", "high"])[(skill + noise > 0).astype(int)]
    for x in (pd.DataFrame({"salary": salary}), pd.DataFrame({"salary": salary, "other": normal(ROWS, seed=1)})):
        brief(x, y, "estimator=critic").critic.save(tmp_path / "critic.safetensors")
        held = numbers_in(tmp_path / "critic.safetensors")
        assert not np.isin(np.r_[salary, salary.astype(np.float32)], held).any()


def test_a_saved_count_cannot_tell_a_rare_number_from_one_that_was_never_there():
    rng = np.random.default_rng(0)
    code = np.r_[rng.integers(400, size=3990), 10_000 + np.arange(10) // 2]
    y = rng.permutation(20_000)[code] % 2 == 0
    found = brief(code, y, "estimator=critic")
    assert found.mi > 0.5
    for combination in found.critic.parts[0].combinations:
        (counted,) = (model for model in combination.baselines if model.name == "counts")
        new = mine.estimators.critic.fitted.conform(
            np.array([10_000, 10_001, 10_004, 77_777]), found.critic.schemas[0], "x"
        )
        assert set(counted.x(new, np.arange(4))) == {len(counted.x) - 1}
