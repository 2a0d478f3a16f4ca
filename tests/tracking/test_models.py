"""A run's critic comes back from the store: by `load_critic`, and as a pyfunc model."""

import os

import mlflow
import numpy as np
import pandas as pd
import pytest

import mine
from mine.errors import InputError
from tests.helpers import BRIEF, normal
from tests.tracking.helpers import sent

LABEL = np.arange(120) % 3
TABLE = pd.DataFrame({"temp (°C)": normal(120) + LABEL, "age": np.arange(120), "site": np.array(list("abc"))[LABEL]})
WIDE, IMAGES = normal(120, 3) + LABEL[:, None], normal(120, 1, 4, 4)
CASES = {
    "table": (TABLE, pd.Series(LABEL, name="class"), TABLE.assign(**{"class": LABEL, "other": 0}).iloc[:, ::-1]),
    "shared name": ({"a": WIDE}, {"a": LABEL}, pd.DataFrame({"x.a": list(WIDE), "y.a": LABEL})),
    "images": (IMAGES, LABEL, pd.DataFrame({"x": list(IMAGES), "y0": LABEL})),
}


def run_of(writer, x, y, *overrides):
    result = mine.estimate(x, y, overrides=[*BRIEF, "output_dir=out", *overrides])
    return result, sent(writer).info.run_id


@pytest.mark.parametrize(("x", "y", "frame"), CASES.values(), ids=CASES)
def test_the_model_scores_a_frame_of_the_original_columns(writer, embedded, monkeypatch, x, y, frame):
    result, run_id = run_of(writer, x, y)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", embedded)
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    assert model.predict(frame.set_axis(frame.index[::-1])) == pytest.approx(result.critic.score(x, y), abs=1e-5)
    assert set(frame) - {"other"} <= set(model.metadata.signature.inputs.input_names())
    files = {file.path.removeprefix("model/") for file in writer.client.list_artifacts(run_id, "model")}
    assert files == {"MLmodel", "columns.json", "critic.safetensors"}


def test_a_critic_with_the_users_own_code_has_no_model_and_loads_from_its_run_on_trust(writer):
    result, run_id = run_of(writer, WIDE, LABEL, "encoder.x._target_=tests.end_to_end.encoders.Dawdling")
    assert "model" not in [file.path for file in writer.client.list_artifacts(run_id)]
    environment = dict(os.environ)
    critic = mine.load_critic(f"runs:/{run_id}", trust_encoder=True)
    assert os.environ == environment
    assert critic.score(WIDE, LABEL) == pytest.approx(result.critic.score(WIDE, LABEL), abs=1e-5)


def test_a_run_that_the_store_lacks_is_named(embedded):
    with pytest.raises(InputError, match=r"runs:/abc from sqlite.*not found"):
        mine.load_critic("runs:/abc")


@pytest.mark.parametrize(("uri", "message"), [("runs:/abc", "no runs at .*MLFLOW_TRACKING_URI"), ("runs:/", "RUN_ID")])
def test_loading_makes_no_store(here, uri, message):
    with pytest.raises(InputError, match=message):
        mine.load_critic(uri)
    assert not list(here.iterdir())
