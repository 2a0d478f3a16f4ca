"""Each fault is staged by giving torch the answers that it has on such a machine."""

import os
import re
from functools import partial

import pytest
import torch

import mine
from mine.cluster import devices
from mine.config.compose import compose
from tests.end_to_end.processes import SMALL, Train, result
from tests.helpers import brief, gaussian


def broken_gpu(message, patch=setattr, _=None):
    ones = torch.ones

    def refuse(*shape, device="cpu", **options):
        if "cuda" in str(device):
            raise RuntimeError(message)
        return ones(*shape, device=device, **options)

    # Importing Lightning sets this variable, which makes torch trust the driver's list of GPUs.
    patch(torch.cuda, "is_available", lambda: os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") == "1")
    patch(torch.cuda, "device_count", lambda: 1)
    patch(torch, "ones", refuse)


def cpu_build(patch, folder):
    if torch.backends.cuda.is_built():
        pytest.skip("needs torch's CPU build")
    (folder / "nvidia0").touch()
    patch(devices, "_DEVICE_FILES", folder)


old_driver = partial(broken_gpu, "The NVIDIA driver on your system is too old (found version 12040). Please update")
old_gpu = partial(broken_gpu, "CUDA error: no kernel image is available for execution on the device\nFor debugging")
busy_gpu = partial(broken_gpu, "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging")


@pytest.fixture(autouse=True)
def _nothing_hidden(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield
    devices._gpu_fault.cache_clear()


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (old_driver, r'too old \(found version 12040\)"'),
        (cpu_build, 'not compiled with CUDA enabled"'),
        (old_gpu, 'no kernel image .* on the device"'),
        (busy_gpu, 'busy or unavailable"'),
    ],
)
def test_asking_for_an_unusable_gpu_names_the_cause_and_the_fix(monkeypatch, tmp_path, stage, words):
    x, y = gaussian(1, 0.5, 200)
    stage(monkeypatch.setattr, tmp_path)
    with pytest.raises(mine.InputError, match=f"{words}.*nvidia-smi.*pytorch.org.*accelerator=cpu"):
        brief(x, y, "accelerator=gpu")


def test_a_gpu_that_the_user_hid_is_no_fault(monkeypatch, tmp_path, caplog):
    cpu_build(monkeypatch.setattr, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.check_device(compose([]))
    assert not caplog.text


def test_a_screen_warns_once_and_uses_the_cpu(monkeypatch, tmp_path, caplog):
    cpu_build(monkeypatch.setattr, tmp_path)
    x, y = gaussian(2, 0.5, 200)
    mine.screen(x, y, overrides=["training.max_steps=10"])
    assert caplog.text.count("Running on the CPU") == 1


def test_the_command_warns_under_auto_and_exits_2_under_gpu(tmp_path):
    def train(accelerator):
        arguments = [*SMALL, "progress=false", f"accelerator={accelerator}", "output_dir=out"]
        return Train(tmp_path, *arguments, env={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}, prepare=old_driver)

    assert re.fullmatch("Error: .*too old.*\n", train("gpu").ends_with(2))
    output = train("auto").ends_with(0)
    assert re.match("Running on the CPU.*too old.*\nDevice: cpu\n", output)
    assert output.count("too old") == 1
    assert result(tmp_path / "out")["device"] == "cpu"
