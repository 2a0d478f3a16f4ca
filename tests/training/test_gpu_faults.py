"""Each fault is staged by giving torch the answers that it has on such a machine."""

import os
import re
import warnings

import pytest
import torch

import mine
from mine.cluster import gpu_faults
from tests.end_to_end.processes import SMALL, Train, result
from tests.helpers import brief, gaussian

TOO_OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040). Please update"


def old_driver(patch=setattr, _=None):
    unsaid = [TOO_OLD]

    def is_available():
        if os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") == "1":  # as importing Lightning sets it
            return True
        if unsaid:
            warnings.warn(unsaid.pop(), stacklevel=1)
        return False

    patch(torch.cuda, "is_available", is_available)
    patch(torch.cuda, "device_count", lambda: 1)
    patch(torch.version, "cuda", "13.0")


def cpu_build(patch, folder):
    (folder / "nvidia0").touch()
    patch(gpu_faults, "_DEVICE_FILES", folder)
    patch(torch.backends.cuda, "is_built", lambda: False)
    patch(torch.cuda, "is_available", lambda: False)
    patch(torch.cuda, "device_count", lambda: 0)


def old_gpu(patch, _):
    patch(torch.cuda, "is_available", lambda: True)
    patch(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    patch(torch.cuda, "get_device_capability", lambda: (7, 0))
    patch(torch.cuda, "get_device_name", lambda: "Tesla V100")


def busy_gpu(patch, _):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging consider")

    patch(torch.cuda, "is_available", lambda: True)
    patch(torch.cuda, "get_arch_list", lambda: [])
    patch(torch.cuda, "current_device", lambda: 1)
    patch(torch, "ones", refuse)


@pytest.fixture(autouse=True)
def _nothing_hidden(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield
    gpu_faults.launch_fault.cache_clear()


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (old_driver, r"too old \(found version 12040\)\. torch .* driver of 580 or later.*cu126"),
        (cpu_build, "built without CUDA.*cu130"),
        (old_gpu, r"V100 has compute capability 7\.0.*needs 7\.5.*cu126"),
        (busy_gpu, r"cuda:1 failed \(.*busy or unavailable\).*nvidia-smi"),
    ],
)
def test_asking_for_an_unusable_gpu_names_the_cause_and_the_fix(monkeypatch, tmp_path, stage, words):
    x, y = gaussian(1, 0.5, 200)
    stage(monkeypatch.setattr, tmp_path)
    with pytest.raises(mine.InputError, match=f"{words}.*accelerator=cpu"):
        brief(x, y, "accelerator=gpu")


def test_a_gpu_that_the_user_hid_is_no_fault(monkeypatch, tmp_path):
    cpu_build(monkeypatch.setattr, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_faults.install_fault() is None


def test_a_screen_warns_once_and_uses_the_cpu(monkeypatch, tmp_path, caplog):
    cpu_build(monkeypatch.setattr, tmp_path)
    x, y = gaussian(2, 0.5, 200)
    mine.screen(x, y, overrides=["training.max_steps=10"])
    assert caplog.text.count("Running on the CPU") == 1


def test_the_command_warns_under_auto_and_exits_2_under_gpu(tmp_path):
    def train(accelerator):
        arguments = [*SMALL, "progress=false", f"accelerator={accelerator}", "output_dir=out"]
        return Train(tmp_path, *arguments, env={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}, prepare=old_driver)

    assert re.fullmatch("Error: .*driver of 580.*\n", train("gpu").ends_with(2))
    output = train("auto").ends_with(0)
    assert re.match("Running on the CPU.*driver of 580.*\nDevice: cpu\n", output)
    assert output.count("driver of 580") == 1
    assert result(tmp_path / "out")["device"] == "cpu"
