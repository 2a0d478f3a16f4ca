"""The LightningModule: a critic that ascends a bound."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from mine.nn.bounds import make_bound
from mine.nn.critics import Critic
from mine.nn.optim import parameter_groups
from mine.settings import Settings
from mine.training.batches import Batch
from mine.training.hardware import global_rank, world_size

WARMUP_STEPS = 20


class CriticModule(LightningModule):
    """The folds share no weight, so the sum of their bounds trains each as if it were alone."""

    def __init__(self, critic: Critic, copies: int, settings: Settings, device: torch.device) -> None:
        super().__init__()
        self.critic = critic
        self.bound = make_bound(copies=copies, synchronize=world_size(settings) > 1, **settings.bound.model_dump())
        self.to(device)
        self.steps_done = 0
        self._negatives = settings.training.negatives
        self._stream = [settings.seed, global_rank(settings)]

        factor = settings.encoder.gem.learning_rate_factor
        factors = {} if factor is None else {"shared_factor": factor, "per_channel_factor": factor}
        groups = parameter_groups(critic, settings.training.learning_rate, settings.training.weight_decay, **factors)
        self._learning_rates = [group["lr"] for group in groups]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group["lr"] = rate * min(1.0, (self.steps_done + 1) / WARMUP_STEPS)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        # A user's encoder may draw random numbers, and must draw the same ones after a resume.
        seed_torch([*self._stream, self.steps_done], self.device)
        objective = self.bound(self.critic(*batch, self._negatives))
        return {"loss": -objective.surrogate.sum(), "bound": objective.value}


def seed_torch(entropy: list[int], device: torch.device) -> None:
    """Seeds the CPU and this device alone, where `torch.manual_seed` would reach every GPU."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
