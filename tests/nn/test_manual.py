"""The code in docs/loss.md runs as it stands, and MILoss works under a real Trainer."""

import re
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch.nn.functional import cross_entropy

import mine
from tests.nn.helpers import gaussian_pairs

PLAIN_LOOP, LIGHTNING, FRESH_ESTIMATE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/loss.md").read_text(encoding="utf-8"), re.DOTALL
)


def run(code, **names):
    names |= {"torch": torch, "mine": mine, "lightning": lightning, "cross_entropy": cross_entropy}
    exec(code, names)
    return names


def rows(count):
    x, label, site = torch.randn(count, 32), torch.randint(10, (count,)), torch.randint(2, (count,))
    x[torch.arange(count), label] += 4
    x[:, 10:] += 2 * site[:, None]
    return x, label, site


def fit(model, epochs, **options):
    health = mine.GradientHealth()
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=[health], **quiet, **options)
    trainer.fit(model, Batches())
    return trainer


class Batches:
    """An epoch whose last batch has one row."""

    def __iter__(self):
        return (rows(count) for count in [64] * 19 + [1])


def test_the_plain_loop_learns():
    names = run(PLAIN_LOOP, views=(gaussian_pairs(128, 32, seed=seed) for seed in range(100)))
    assert names["loss_fn"].mi > 1


def test_the_lightning_module_trains_and_the_fresh_estimate_sees_less_leak():
    classifier, (x, label, site) = run(LIGHTNING)["Classifier"](), rows(500)
    fit(classifier, epochs=25)
    assert (classifier.head(classifier.encoder(x)).argmax(1) == label).float().mean() > 0.9
    assert run(FRESH_ESTIMATE, classifier=classifier, new_x=x, new_site=site)["leak"].mi < 0.1  # 0.69 in x


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_every_option_at_once_raises_no_health_alarm(precision):
    class Everything(run(LIGHTNING)["Classifier"]):
        def training_step(self, batch):
            x, label, site = batch
            z, known = self.encoder(x), label > 2
            self.penalty.train_critic(z, site, self.optimizers(), 2, known)
            z_main, z_mi = self.penalty.adaptive_clip(z)
            return cross_entropy(self.head(z_main), label) + self.penalty(z_mi, site, known)

    model, (x, label, _) = Everything(), rows(500)
    before = cross_entropy(model.head(model.encoder(x)), label)
    trainer = fit(model, epochs=4, accumulate_grad_batches=2, plugins=[MixedPrecision(precision, "cpu")])
    assert trainer.global_step == 40
    assert cross_entropy(model.head(model.encoder(x)), label) < before - 0.2
    health = trainer.callbacks[0].summary()
    assert (health["warnings"], health["skipped_steps"]) == ([], 0)
