import logging
import os
import random
import signal
import subprocess
import sys

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

import mine
from tests.helpers import brief, gaussian, normal

X, Y = gaussian(2, 0.7, 600)


@pytest.fixture(scope="module")
def reference():
    return brief(X, Y, "evaluation.pointwise=true")


def test_the_seed_decides_the_number(reference):
    assert brief(X, Y).mi == reference.mi
    assert brief(X, Y, seed=np.int64(1)).mi == brief(X, Y, "++seed=1").mi != reference.mi


def test_tensors_and_frames_give_the_same_number(reference):
    assert brief(torch.tensor(X, requires_grad=True), pd.DataFrame(Y, columns=["a", "b"])).mi == reference.mi


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(reference, mode):
    with mode():
        assert brief(X, Y).mi == reference.mi


def test_the_callers_default_type_changes_nothing(reference):
    torch.set_default_dtype(torch.float64)
    try:
        assert brief(X, Y).mi == reference.mi
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_caller_is_left_alone(tmp_path, monkeypatch, capfd):
    def state():
        loggers = map(logging.getLogger, ["", "lightning.pytorch"])
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.get_rng_state().tolist(),
            dict(os.environ),
            [(logger.level, list(logger.handlers)) for logger in loggers],
            [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)],
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")  # as after seed_everything, when Lightning reseeds in every fit
    mine.estimate  # noqa: B018 (loads Lightning, which sets up its own logger)
    before, x = state(), X.copy()
    brief(x, Y)
    assert state() == before
    assert np.array_equal(x, X)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_it_works_inside_a_hydra_app_and_leaves_it_as_it_was(tmp_path):
    def state():
        return GlobalHydra.instance().hydra, ConfigStore.instance(), JobRuntime().get("name"), hydra.version.getbase()

    (tmp_path / "theirs.yaml").write_text("answer: ${now:}")
    with hydra.initialize_config_dir(str(tmp_path), "theirs", version_base="1.2"):
        OmegaConf.register_new_resolver("now", lambda: 42, replace=True)
        before = state()
        assert brief(X, Y, "bound=dv", "training.patience=61").mi > 0.4
        with pytest.raises(mine.InputError):
            brief(X, Y, "bound=unknown")
        assert state() == before
        assert hydra.compose("theirs").answer == 42


def test_importing_loads_nothing_heavy():
    code = "import sys, mine; print([name for name in ('torch', 'numpy', 'hydra', 'mlflow') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_every_public_name_loads():
    assert all(getattr(mine, name) is not None for name in mine.__all__)


def test_pointwise_values_follow_the_true_density_ratio(reference):
    assert reference.pointwise.mean() == pytest.approx(reference.mi)
    truth = ((0.7 * X * Y - 0.245 * (X**2 + Y**2)) / 0.51).sum(1)
    assert np.corrcoef(reference.pointwise, truth)[0, 1] > 0.9


def test_pointwise_values_keep_the_positions_of_their_rows():
    x = X.copy()
    x[[0, 17], 0] = np.nan
    assert brief(x, Y, "evaluation.pointwise=true").pointwise.index.tolist() == [i for i in range(1, 600) if i != 17]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": normal(599)}, "599"),
        ({"seed": -1}, "seed"),
        ({"seed": 0.5}, "seed"),
        ({"overrides": "preset=fast"}, "list of strings"),
        ({"overrides": ["devices=2", "accelerator=cpu"]}, "command line"),
        ({"overrides": ["question=screen"]}, "mine.screen"),
        ({"x": normal(600, 1, 6, 6), "y": normal(600, 1, 6, 6), "given": X}, "columns"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(mine.InputError, match=words):
        mine.estimate(**({"x": X, "y": Y} | arguments))
