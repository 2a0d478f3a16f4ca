import os
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import LightningModule, Trainer

from mine.cluster import devices
from mine.cluster.ranks import Ranks
from mine.errors import InputError
from mine.training import runtime
from mine.training.runtime import Runtime, math_mode


def settings(**changes):
    defaults = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": "fp32", "tf32": False}
    return SimpleNamespace(**defaults | changes)


class Probe(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        self.output = self.layer(batch)
        return self.output.float().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer_arguments(settings):
    device, ranks = devices.local_device(settings), devices.job_ranks(settings)
    return Runtime(0, device, settings.precision, settings.tf32, {}, False, ranks).trainer_arguments()


def fit(settings):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(**trainer_arguments(settings), **quiet, max_steps=1)
    trainer.fit(Probe(), iter([torch.ones(4, 2)]))
    return trainer


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_each_precision_is_the_real_one(precision, dtype):
    trainer = fit(settings(precision=precision))
    assert trainer.lightning_module.output.dtype == dtype
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    assert (scaler is not None and scaler.is_enabled()) == (precision == "fp16")


@pytest.mark.parametrize(
    "launcher",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "3", "SLURM_JOB_NAME": "other"},
        {"TORCHELASTIC_RUN_ID": "other", "WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "3"},
    ],
)
def test_one_process_stays_one_process_under_a_launcher(monkeypatch, launcher):
    for name, value in launcher.items():
        monkeypatch.setenv(name, value)
    trainer = fit(settings())
    assert (trainer.world_size, trainer.global_rank, trainer.global_step) == (1, 0, 1)
    assert launcher.items() <= os.environ.items()


def test_many_devices_need_the_command_line():
    with pytest.raises(InputError, match="Use the command line"):
        trainer_arguments(settings(devices=2))


def test_more_gpus_than_there_are():
    gpus = torch.cuda.device_count()
    with pytest.raises(InputError, match=f"sees {gpus}.*accelerator=cpu"):
        devices.local_device(settings(accelerator="gpu", devices=gpus + 1))


BACKENDS = torch.backends
PARENTS = [BACKENDS, BACKENDS.cudnn]
LEAVES = [BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn]


def switches():
    """What each reads now, and what it would read after each change that a caller could go on to make to a parent."""

    def read():
        values = [each.fp32_precision for each in (*PARENTS, *LEAVES)]
        with suppress(RuntimeError):  # the older switch disagrees with the newer
            values.append(torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            values.append(BACKENDS.cudnn.allow_tf32)
        return values

    top, readings = BACKENDS.fp32_precision, [read()]
    for value in ("none", "ieee", "tf32", top):
        BACKENDS.fp32_precision = value
        readings.append(read())
    return readings


@given(
    older=st.tuples(st.sampled_from(["highest", "high", "medium"]), st.booleans()),
    newer=st.lists(st.sampled_from(["none", "ieee", "tf32"]), min_size=7, max_size=7),
    tf32=st.booleans(),
)
def test_tf32_is_set_as_lightning_and_an_encoder_read_it_and_then_restored(older, newer, tf32):
    def choose(older, newer):
        torch.set_float32_matmul_precision(older[0])
        BACKENDS.cudnn.allow_tf32 = older[1]
        for switch, value in zip([*PARENTS, *LEAVES], newer, strict=True):
            switch.fp32_precision = value

    try:
        choose(older, newer)
        before = switches()
        with math_mode(torch.device("cuda"), tf32):
            with BACKENDS.cudnn.flags(enabled=False):
                assert not BACKENDS.cudnn.enabled
            assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")
            assert BACKENDS.cudnn.allow_tf32 == BACKENDS.cuda.matmul.allow_tf32 == tf32
            assert {each.fp32_precision == "tf32" for each in (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv)} == {tf32}
        with math_mode(torch.device("cpu"), tf32):
            assert BACKENDS.mkldnn.matmul.fp32_precision == "ieee"
        assert switches() == before
    finally:
        choose(("highest", True), ["none"] * 5 + ["tf32"] * 2)


SRUN = {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("variables", "visible", "index"),
    [
        (SRUN | {"SLURM_GPUS_ON_NODE": "2"}, 1, 0),
        (SRUN | {"SLURM_GPUS_ON_NODE": "2"}, 2, 1),
        (SRUN | {"SLURM_GPUS_ON_NODE": "1"}, 1, None),
        (SRUN | {"SLURM_GPUS_PER_TASK": "1", "RANK": "3"}, 1, None),
        ({}, 1, None),
    ],
    ids=["by task", "by node", "too few on the node", "torchrun in one task", "no launcher"],
)
def test_which_gpu_a_rank_takes(monkeypatch, variables, visible, index):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(devices, "_gpu_fault", lambda _: None)
    monkeypatch.setattr(runtime, "_nccl_group", lambda: "the NCCL group")
    monkeypatch.setattr(devices, "job_ranks", lambda _: Ranks(3, 4, 2))
    two_by_two = settings(accelerator="gpu", devices=2, num_nodes=2)
    if index is None:
        with pytest.raises(InputError, match="needs 2 CUDA"):
            devices.local_device(two_by_two)
    else:
        device = torch.device("cuda", index)
        trainer = Trainer(**trainer_arguments(two_by_two), logger=False)
        assert (trainer.strategy.root_device, trainer.world_size, trainer.global_rank) == (device, 4, 3)
        assert trainer.strategy._ddp_kwargs["process_group"] == "the NCCL group"
