"""A call from Python takes its GPU from the caller, and hands back every setting as it was."""

import os
from contextlib import ExitStack

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

import mine.api  # importing Lightning sets an environment variable
from tests.helpers import BRIEF, brief, gaussian, skewed

X, Y = gaussian(2, 0.8, 400)
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.fixture
def layers():
    """Where each layer ran on a GPU, and under which settings."""
    seen = set()

    def note(module, inputs, output):
        if isinstance(output, torch.Tensor) and output.is_cuda:
            is_strict = not torch.is_deterministic_algorithms_warn_only_enabled()
            modes = torch.backends.cuda.matmul.fp32_precision, torch.are_deterministic_algorithms_enabled(), is_strict
            seen.add((output.device.index, *modes))

    with register_module_forward_hook(note):
        yield seen


def state():
    backends = torch.backends
    return (
        torch.cuda.current_device(),
        [each.fp32_precision for each in (backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv)],
        (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        (backends.cudnn.benchmark, backends.cudnn.deterministic),
        [each.tolist() for each in torch.cuda.get_rng_state_all()],
        dict(os.environ),
    )


@pytest.fixture
def _particular_caller(monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with ExitStack() as stack:
        stack.callback(setattr, torch.backends, "fp32_precision", "none")
        stack.callback(torch.use_deterministic_algorithms, False)
        stack.enter_context(torch.cuda.device(torch.cuda.device_count() - 1))
        torch.backends.fp32_precision = "tf32"
        torch.use_deterministic_algorithms(True)
        yield


@pytest.mark.usefixtures("_particular_caller")
def test_the_callers_device_is_used_and_its_settings_come_back(layers):
    before, index = state(), torch.cuda.current_device()
    result = brief(*skewed(400), "training.max_steps=30")
    assert state() == before
    assert result.device == f"cuda:{index} ({torch.cuda.get_device_name(index)})"
    assert layers == {(index, "ieee", True, False)}
    assert result.mi > 0.5


@pytest.mark.usefixtures("_particular_caller")
def test_they_come_back_after_an_error_too():
    before = state()
    with pytest.raises(mine.InputError, match=r"no_such"):
        brief(torch.tensor(X, device="cuda:0"), Y, "encoder.x._target_=no_such.Encoder")
    assert state() == before


@two_gpus
@pytest.mark.parametrize(
    "ask",
    [
        lambda x: brief(X, x),
        lambda x: brief(list(x), Y),
        lambda x: mine.screen({"layer": x}, Y, overrides=BRIEF),
        lambda x: mine.scan_lags(x, Y, overrides=BRIEF, lags=range(1)),
    ],
    ids=["y", "a list of rows", "a screen of layers", "a lag scan"],
)
def test_tensors_choose_their_own_gpu(ask, layers):
    before = state()
    ask(torch.tensor(Y + X, device="cuda:1", requires_grad=True))
    assert {index for index, *_ in layers} == {1}
    assert state() == before


def test_cuda_tensors_can_still_be_sent_to_the_cpu():
    result = brief(torch.tensor(X, device="cuda"), torch.tensor(Y, device="cuda"), "accelerator=cpu")
    assert (result.device, result.mi) == ("cpu", brief(X, Y, "accelerator=cpu").mi)
