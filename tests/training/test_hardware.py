import os
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer

from mine.errors import InputError
from mine.training import hardware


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


def fit(settings):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(**hardware.trainer_arguments(settings), **quiet, max_steps=1)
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
        hardware.trainer_arguments(settings(devices=2))


def test_more_gpus_than_there_are():
    gpus = torch.cuda.device_count()
    with pytest.raises(InputError, match=f"sees {gpus}.*accelerator=cpu"):
        hardware.local_device(settings(accelerator="gpu", devices=gpus + 1))


@pytest.mark.parametrize(("tf32", "mode"), [(True, "high"), (False, "highest")])
def test_tf32_is_set_as_lightning_reads_it_and_then_restored(tf32, mode):
    def switches():
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

    before = switches()
    with hardware.math_mode(torch.device("cuda"), tf32):
        assert switches() == (mode, tf32)
    assert switches() == before
