import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import mine
from tests.helpers import gaussian


@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_the_public_module_learns_in_a_users_trainer(precision):
    torch.manual_seed(0)
    x, y = (torch.tensor(side).split(100) for side in gaussian(1, 0.9, 3000))
    batches, quiet = list(zip(x, y, strict=True)), {"logger": False, "enable_checkpointing": False}
    trainer = Trainer(
        accelerator="gpu", devices=1, precision=precision, max_epochs=6, callbacks=[mine.GradientHealth()], **quiet
    )
    trainer.fit(
        mine.MINE(1, 1, hidden=(16, 8), learning_rate=0.01),
        *(DataLoader(own, None) for own in (batches[:25], batches[25:])),
    )
    assert 0.5 < trainer.callback_metrics["val/mi"] < 1  # the truth is 0.830
