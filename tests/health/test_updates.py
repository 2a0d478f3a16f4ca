"""Faults in the loop itself, each beside the sound loops that look like it."""

import re
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

import mine
from tests.health.helpers import Net, TwoOptimizers, assert_healthy, batches, codes, fit


def run(model, optimizers, body, steps=50):
    with warnings.catch_warnings(action="ignore"), mine.watch_gradients(model, optimizers) as health:
        for index, batch in enumerate(batches(steps)):
            body(index, batch)
    return health.summary()


def single(script, steps=50, model=None):
    """`script(index)` spells one batch: b is backward, s the step, z zero_grad, and 0 one that fills with zeros."""
    model = model or Net()
    optimizer = model.configure_optimizers()

    def body(index, batch):
        for letter in script(index):
            if letter == "b":
                model(batch).backward()
            elif letter == "s":
                optimizer.step()
            else:
                optimizer.zero_grad(set_to_none=letter == "z")

    return run(model, optimizer, body, steps)


def gan(generators_turn, typo=False, detach=False, steps=60):
    model = Net()
    for_generator, for_critic = (torch.optim.Adam(part.parameters()) for part in (model.body, model.head))

    def body(index, batch):
        fake = model.body(batch[0])
        for_critic.zero_grad()
        (model.head(fake.detach() if detach else fake) - batch[1]).square().mean().backward()
        for_critic.step()
        if generators_turn(index):
            for_generator.zero_grad()
            model.head(model.body(batch[0])).square().mean().backward()
            (for_critic if typo else for_generator).step()

    return run(model, [for_generator, for_critic], body, steps)


def test_an_optimizer_that_never_steps_is_named():
    warning = next(w for w in gan(lambda index: True, typo=True)["warnings"] if w["code"] == "optimizer_not_stepped")
    assert "optimizer 0, which holds each of `body.weight`" in warning["message"]
    assert warning["step"] < 50
    assert codes(single(lambda index: "zb")) == ["optimizer_not_stepped"]


def test_in_lightning_too():
    class Forgets(TwoOptimizers):
        def training_step(self, batch):
            self.manual_backward(self.loss(batch))
            self.optimizers()[1].step()

    assert sorted(codes(fit(Forgets()))) == ["optimizer_not_stepped", "zero_grad_not_called"]


def test_uneven_turns_and_a_resting_generator_are_no_fault():
    assert codes(gan(lambda index: index % 5 == 4)) == []
    assert codes(gan(lambda index: index >= 100, detach=True, steps=110)) == []


@pytest.mark.parametrize(
    ("script", "steps"),
    [(lambda index: "bs", 50), (lambda index: "bs", 12), (lambda index: "bs" if index % 10 else "zbs", 50)],
    ids=["never", "in a short loop", "once an epoch"],
)
def test_a_missing_zero_grad_is_named(script, steps):
    (warning,) = single(script, steps)["warnings"]
    assert warning["code"] == "zero_grad_not_called"
    assert "`body.weight`" in warning["message"]


@pytest.mark.parametrize("script", ["zbs", "bsz", "0bs", "bs0", "zbbbs", "bbs0", "bzbs"])
def test_any_sound_place_for_zero_grad_is_no_fault(script):
    assert_healthy(single(lambda index: script))


def test_long_accumulation_is_no_fault():
    assert_healthy(single(lambda index: "bsz" if index % 64 == 63 else "b", steps=128), steps=2)
    assert_healthy(fit(Net(), batches(128), accumulate_grad_batches=64), steps=2)


@pytest.mark.parametrize("script", ["bzs", "b0s"])
def test_zero_grad_before_the_step_is_blamed(script):
    with pytest.raises(mine.GradientHealthError, match=r"no_gradient.*zero_grad\(\)") as caught:
        single(lambda index: script)
    assert "detach" not in caught.value.message


def narrow(rate, dtype=torch.bfloat16, steps=50):
    torch.manual_seed(0)
    model = nn.ModuleList([nn.Linear(4, 64), nn.Linear(64, 1), nn.Embedding(1000, 64)]).to(dtype)
    nn.init.normal_(model[2].weight, std=0.02)
    optimizer = torch.optim.Adam(model.parameters())

    def body(index, batch):
        optimizer.param_groups[0]["lr"] = rate(index)
        optimizer.zero_grad()
        hidden = model[0](batch[0].to(dtype)) + model[2](torch.tensor(3))  # the table's other rows never change
        (model[1](hidden) - batch[1]).square().mean().backward()
        optimizer.step()

    return codes(run(model, optimizer, body, steps))


def test_updates_that_are_rounded_away_are_named():
    assert narrow(lambda step: 1e-5) == ["rounded_updates"]
    assert narrow(lambda step: 1e-5 * min(1, (step + 1) / 20), steps=100) == ["rounded_updates"]
    assert narrow(lambda step: 1e-5, torch.float32) == []
    assert narrow(lambda step: 1e-2) == []
    assert narrow(lambda step: 1e-6 * (step + 1)) == []


@pytest.mark.parametrize("broken", [False, True])
def test_the_how_to_for_hugging_faces_trainer(broken, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/gradient-health.md").read_text(encoding="utf-8")
    code = re.search(r"## In Hugging Face.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=9, **sizes))
    if broken:
        model.bert.embeddings.register_forward_hook(lambda module, inputs, output: output.detach())
    rows = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(9, (64, 5))]
    options = {"max_steps": 45, "gradient_accumulation_steps": 2, "warmup_steps": 5, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, **options)
    names = {"mine": mine, "trainer": transformers.Trainer(model, arguments, train_dataset=rows)}
    if broken:
        with pytest.raises(mine.GradientHealthError, match=r"no_gradient.*bert\.embeddings"):
            exec(code, names)
    else:
        exec(code, names)
        assert_healthy(names["health"].summary(), steps=45)
