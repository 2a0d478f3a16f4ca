import numpy as np
import pytest

from mine import pipeline
from mine.config.compose import compose
from tests.data.helpers import load_pairs

PRECISIONS = ["fp32", "bf16", "fp16"]


def run(*overrides):
    settings = compose(overrides)
    return pipeline.run(load_pairs(settings.data, settings.seed, progress=False), settings)


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["preset=fast", "training.max_steps=120", "accelerator=cpu"], id="short"),
        pytest.param(["accelerator=cpu"], id="default", marks=pytest.mark.slow),
    ],
)
def test_the_precisions_agree_on_the_default_task(overrides):
    results = [run(f"precision={precision}", *overrides) for precision in PRECISIONS]
    assert 0 < np.ptp([result.mi for result in results]) < 0.03
    assert [result.health["loss_scale"] is not None for result in results] == [False, False, True]


@pytest.mark.parametrize(
    ("preset", "precision", "least"),
    [
        pytest.param(preset, precision, least, marks=[pytest.mark.slow] * ((preset, precision) != ("fast", "fp32")))
        for preset, least in [("fast", 1.95), ("default", 2.10)]
        for precision in PRECISIONS
    ],
)
def test_digit_images(preset, precision, least):
    result = run("experiment=digits", f"preset={preset}", f"precision={precision}")
    assert least < result.mi <= result.label_entropy
