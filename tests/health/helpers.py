"""Small Lightning models that know nothing of mine, and a quick way to train them."""

import warnings
from contextlib import nullcontext

import lightning.pytorch as pl
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import MixedPrecision
from torch import nn

from mine import GradientHealth, watch_gradients
from mine.health.findings import GradientHealthWarning

PRECISIONS = ["fp32", "bf16", "fp16"]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Net(pl.LightningModule):
    """A regression. `middle(net, hidden)` and `finish(net, loss)` are the places to plant a fault."""

    def __init__(self, middle=None, finish=None, optimizer=None, **attributes):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head = nn.Linear(4, 8), nn.Linear(8, 1)
        self.middle, self.finish, self.make_optimizer = middle, finish, optimizer
        for name, value in attributes.items():
            setattr(self, name, value)

    def loss(self, batch):
        x, y = batch
        hidden = self.body(x).tanh()
        hidden = self.middle(self, hidden) if self.middle else hidden
        loss = nn.functional.mse_loss(self.head(hidden).float(), y)
        return self.finish(self, loss) if self.finish else loss

    def forward(self, batch):
        return self.loss(batch)

    def training_step(self, batch, batch_idx):
        self.index = batch_idx
        return self.loss(batch)

    def configure_optimizers(self):
        return self.make_optimizer(self) if self.make_optimizer else torch.optim.Adam(self.parameters(), lr=1e-2)


class TwoOptimizers(Net):
    """Manual optimization in the manner of a GAN: the head trains in every batch, and the body in every fifth."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.index = batch_idx
        for_body, for_head = self.optimizers()
        hidden = Double.apply(self.body(batch[0]))
        for_head.zero_grad()
        self.manual_backward(nn.functional.mse_loss(self.head(hidden.detach()).float(), batch[1]))
        for_head.step()
        if batch_idx % 5 == 4:
            with for_body.toggle_model():
                for_body.zero_grad()
                loss = nn.functional.mse_loss(self.head(hidden).float(), batch[1])
                self.manual_backward(self.finish(self, loss) if self.finish else loss)
                for_body.step()

    def configure_optimizers(self):
        return torch.optim.Adam(self.body.parameters(), lr=1e-2), torch.optim.SGD(self.head.parameters(), lr=1e-2)


class Recorder(Logger):
    name, version = "recorder", 0

    def __init__(self):
        super().__init__()
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, dict(metrics)))

    def log_hyperparams(self, params):
        pass


def fused(net):
    return torch.optim.AdamW(net.parameters(), lr=1e-2, fused=True)


def batches(count=50, bad=(), seed=0):
    """Batches of a linear regression. Those numbered in `bad` hold a NaN."""
    x = torch.randn(count, 16, 4, generator=torch.Generator().manual_seed(seed))
    y = x.sum(-1, keepdim=True) / 2
    x[list(bad), 0, 0] = torch.nan
    return list(zip(x, y, strict=True))


def trainer(*callbacks, precision="fp32", **options):
    if precision == "fp16":
        options["plugins"] = [MixedPrecision("16-mixed", "cpu", options.pop("scaler", None))]
    else:
        options["precision"] = {"fp32": "32-true", "bf16": "bf16-mixed"}.get(precision, precision)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(callbacks=list(callbacks), **{"accelerator": "cpu", "max_epochs": 1, **quiet, **options})


def fit(model, data=None, health=None, callbacks=(), **options):
    """Train, for 50 steps by default, and return the health summary."""
    health = health or GradientHealth()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradientHealthWarning)
        trainer(health, *callbacks, **options).fit(model, Batches(data or batches()))
    return health.summary()


def watch(model, data=None, accumulate=1, scaler=None, watched=True, **options):
    """As `fit`, in a plain loop. With a scaler it runs in fp16."""
    optimizer, device = model.configure_optimizers(), model.device
    health = watch_gradients(model, optimizer, **options)
    with warnings.catch_warnings(), health if watched else nullcontext():
        warnings.simplefilter("ignore", GradientHealthWarning)
        for model.index, batch in enumerate(data or batches()):
            with torch.autocast(device.type, torch.float16, enabled=scaler is not None):
                loss = model(tuple(part.to(device) for part in batch)) / accumulate
            (scaler.scale(loss) if scaler else loss).backward()
            if (model.index + 1) % accumulate == 0:
                if scaler:
                    scaler.step(optimizer)
                    scaler.update()
                else:
                    optimizer.step()
                optimizer.zero_grad()
    return health.summary()


class Batches:
    """Lightning would take a list of batches for a list of loaders."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)

    def __len__(self):
        return len(self.items)


def codes(summary):
    return [warning["code"] for warning in summary["warnings"]]


def assert_healthy(summary, steps=50):
    assert (summary["warnings"], summary["steps"]) == ([], steps)


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)
