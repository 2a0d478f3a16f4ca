import numpy as np
import pytest

import mine
from tests.helpers import normal

RNG = np.random.default_rng(0)
CODE, X = RNG.integers(60, size=700), normal(700, 12)
UNTRAINED = ["preset=fast", "training.max_steps=1", "critic=separable", "evaluation.negatives=128"]


@pytest.mark.parametrize(
    ("winner", "x", "y"),
    [("counts", CODE, CODE % 7), ("linear probe", X, X.sum(1) > 0), ("PCA and CCA", X, X + normal(700, 12, seed=1))],
    ids=["counts", "probe", "cca"],
)
def test_each_baseline_wins_on_the_gpu_with_the_cpus_number(winner, x, y):
    gpu, cpu = (mine.estimate(x, y, overrides=[*UNTRAINED, f"accelerator={device}"]) for device in ("gpu", "cpu"))
    assert all(winner in name for name in gpu.winners)
    assert gpu.mi == pytest.approx(cpu.mi, abs=0.02)
