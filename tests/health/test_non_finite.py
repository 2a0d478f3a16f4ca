"""NaN and infinity: they never reach the weights, a run of them stops training, and their source is named."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from mine import GradientHealth, GradientHealthError
from mine.health import guard
from mine.nn.ema import EMALogMeanExp
from tests.health.helpers import (
    PRECISIONS,
    Double,
    Net,
    TwoOptimizers,
    assert_healthy,
    assert_same_weights,
    batches,
    codes,
    fit,
    fused,
)


class NaiveGeM(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = nn.Parameter(torch.tensor(2.5))

    def forward(self, x):
        return x.pow(self.p).mean(-1, keepdim=True).pow(1 / self.p)


class NaNBackward(Double):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.nan


class RawOptimizer(Net):
    """Goes round Lightning's hooks altogether."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        optimizer = self.optimizers(use_pl_optimizer=False)
        optimizer.zero_grad()
        self.loss(batch).backward()
        optimizer.step()


class ReadsGradients(Net):
    def on_before_optimizer_step(self, optimizer):
        self.norm = self.head.weight.grad.norm()


class Wrapper(torch.optim.Optimizer):
    """Like the usual Lookahead, it never calls Optimizer.__init__, and so takes no hooks."""

    def __init__(self, net):
        self.inner = torch.optim.Adam(net.parameters())
        self.param_groups, self.state, self.defaults = self.inner.param_groups, self.inner.state, self.inner.defaults

    def zero_grad(self, set_to_none=True):
        self.inner.zero_grad(set_to_none)

    def step(self, closure=None):
        return self.inner.step(closure)


def momentum(net):
    return torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, weight_decay=0.1, fused=True)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The path that leaves its numbers on the device between looks."""
    monkeypatch.setattr(guard, "reading_is_free", lambda device: False)


def stopped_by(model, *args, **options):
    with pytest.raises(GradientHealthError) as caught:
        fit(model, *args, **options)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert int(re.match(r"Step (\d+): ", caught.value.message)[1]) < 50
    return caught.value


def assert_as_if_left_out(make, bad, count=14, **options):
    """Training with the bad batches ends on exactly the weights that training without them does."""
    model, reference = make(), make()
    summary = fit(model, batches(count, bad), **options)
    good = [batch for index, batch in enumerate(batches(count)) if index not in bad]
    assert fit(reference, good, **options)["skipped_steps"] == 0
    assert_same_weights(model, reference)
    assert (summary["skipped_steps"], codes(summary)) == (len(bad), ["non_finite"])
    assert summary["warnings"][0]["step"] == min(bad)
    return summary["warnings"][0]["message"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("optimizer", [None, fused, momentum])
def test_a_bad_step_is_skipped_and_counted(optimizer, precision):
    message = assert_as_if_left_out(lambda: Net(optimizer=optimizer), {0, 5, 6}, precision=precision)
    assert "the batch already held NaN" in message


@settings(max_examples=5)
@given(st.sets(st.integers(0, 13), min_size=1, max_size=9))
def test_any_scatter_of_bad_steps_is_as_if_left_out(bad):
    assert_as_if_left_out(Net, bad)


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_skipping_survives_clipping_and_hooks_that_read_gradients(algorithm):
    assert_as_if_left_out(ReadsGradients, {3}, gradient_clip_val=0.1, gradient_clip_algorithm=algorithm)


def test_a_wrapped_optimizer_is_guarded():
    assert_as_if_left_out(lambda: Net(optimizer=Wrapper), {3})


def test_an_optimizer_stepped_behind_lightnings_back_is_guarded():
    assert "the batch already held NaN" in assert_as_if_left_out(RawOptimizer, {3})


@pytest.mark.parametrize("optimizer", [None, fused, momentum])
def test_skipping_works_without_reading_back(optimizer, as_on_a_gpu):
    message = assert_as_if_left_out(lambda: Net(optimizer=optimizer), {0, 5, 12})
    assert "the batch already held NaN" in message


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_ordinary_steps_read_nothing_back(precision, as_on_a_gpu, monkeypatch):
    model, reads = Net(optimizer=fused, index=-1), set()

    def spy(method):
        return lambda tensor: reads.add(model.index) or method(tensor)

    for name in ("tolist", "item", "__bool__", "__float__"):
        monkeypatch.setattr(torch.Tensor, name, spy(getattr(torch.Tensor, name)))
    assert_healthy(fit(model, precision=precision))
    assert reads - {-1} == {9, 19, 29, 39, 49}


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("optimizer", [None, fused])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_infinite_loss_with_finite_gradients_makes_no_update(precision, optimizer, deferred, monkeypatch):
    monkeypatch.setattr(guard, "reading_is_free", lambda device: not deferred)
    model = Net(finish=lambda net, loss: loss + torch.inf, optimizer=optimizer)
    assert stopped_by(model, precision=precision).code == "non_finite"
    assert_same_weights(model, Net())


@pytest.mark.parametrize("precision", PRECISIONS)
def test_naive_gem_on_negative_inputs_is_traced_to_its_pow(precision):
    error = stopped_by(Net(lambda net, h: h + net.pool(h), pool=NaiveGeM()), batches(200), precision=precision)
    assert error.code == "non_finite"
    assert re.search(r"`pow` in `pool` \(.*test_non_finite.py:\d+\) made NaN", error.message)
    assert_healthy(fit(Net(lambda net, h: h + net.pool(h.exp()), pool=NaiveGeM()), precision=precision))


SOURCES = {
    "`sqrt` in `Net` .* made NaN or infinity from a finite gradient": lambda net, h: h + (h - h).sqrt(),
    "the backward of the custom Function `NaNBackward`": lambda net, h: NaNBackward.apply(h),
    "`exp` .* made infinity from finite inputs, and `sub` .* turned it into NaN": lambda net, h: (
        (h + 100).exp() - (h + 100).exp()
    ),
    # The mask's infinities are harmless, and come first.
    "`log` .* made NaN": lambda net, h: h.masked_fill(torch.eye(16, 8).bool(), -torch.inf).softmax(-1) + h.log(),
}


@pytest.mark.parametrize("pattern", SOURCES)
def test_the_source_is_named(pattern):
    error = stopped_by(Net(SOURCES[pattern]))
    assert error.code == "non_finite"
    assert re.search(pattern, error.message), error.message


def test_the_source_is_found_among_accumulated_batches():
    summary = fit(Net(), batches(16, bad=[5]), accumulate_grad_batches=4)
    assert (summary["steps"], summary["skipped_steps"]) == (4, 1)
    assert re.match("Step 1: .*the batch already held NaN", summary["warnings"][0]["message"])


def test_the_source_is_found_in_compiled_code():
    pool = torch.compile(NaiveGeM(), backend="aot_eager")
    assert "`pow` in `pool`" in stopped_by(Net(lambda net, h: h + net.pool(h), pool=pool)).message


def test_one_bad_optimizer_of_two_is_caught():
    error = stopped_by(TwoOptimizers(finish=lambda net, loss: (-loss).log()))
    assert error.code == "non_finite"
    assert "`log`" in error.message


def test_a_fit_of_a_few_bad_steps_is_no_success():
    assert "no update was made" in stopped_by(Net(), batches(3, bad=range(3))).message


def test_a_warning_keeps_skipping_and_off_does_not():
    data, warned, unguarded = batches(30, bad=range(5, 25)), Net(), Net()
    assert fit(warned, data, GradientHealth({"non_finite": "warn"}))["skipped_steps"] == 20
    assert warned.head.weight.isfinite().all()
    assert fit(unguarded, data, GradientHealth({"non_finite": "off"}))["skipped_steps"] == 0
    assert unguarded.head.weight.isnan().all()


def test_the_saved_batch_reproduces_the_fault(tmp_path):
    def make():
        return Net(lambda net, h: nn.functional.dropout(h).log())

    error = stopped_by(make(), batches(), GradientHealth(dump_dir=tmp_path / "new"))
    saved = torch.load(re.search(r"are in (\S+\.pt)", error.message)[1], weights_only=True)
    torch.testing.assert_close(saved["batch"], batches()[9], rtol=0, atol=0)
    assert saved["batch"][0].untyped_storage().nbytes() == saved["batch"][0].nbytes
    model = make()
    model.load_state_dict(saved["state_dict"])
    torch.set_rng_state(saved["random_state"]["cpu"])
    assert model.training_step(saved["batch"], saved["batch_idx"]).isnan()


def test_any_batch_is_saved_in_a_form_that_loads_safely(tmp_path):
    @dataclass
    class Batch:
        pair: tuple
        extras: dict

    model = Net()
    model.training_step = lambda batch: model.loss(batch.pair)
    extras = {"ids": np.arange(2), "names": np.array(["a"]), "file": PurePosixPath("a")}
    fit(model, [Batch(pair, extras) for pair in batches(2, bad=[1])], GradientHealth(dump_dir=tmp_path))
    saved = torch.load(tmp_path / "bad_batch_step1.pt", weights_only=True)["batch"]["extras"]
    assert (saved["ids"].tolist(), saved["names"], saved["file"]) == ([0, 1], ["a"], "PurePosixPath('a')")


def test_a_replay_that_fails_or_is_finite_says_so():
    def once(then):
        losses = iter([torch.nan, then])
        return fit(Net(finish=lambda net, loss: loss * next(losses, 1)), batches(2))["warnings"][0]["message"]

    assert "A replay of the batch was finite" in once(1)
    assert "A replay of the batch failed with TypeError" in once(None)


def test_a_batch_is_saved_only_where_the_trainer_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(Net(), batches(3, bad=[1]))
    assert not list(tmp_path.iterdir())
    fit(Net(), batches(3, bad=[1]), logger=CSVLogger(tmp_path, name="logs"))
    assert (tmp_path / "logs/version_0/bad_batch_step1.pt").exists()


def test_a_folder_that_cannot_be_written_does_not_hide_the_fault(tmp_path):
    (tmp_path / "file").touch()
    error = stopped_by(Net(), batches(bad=range(50)), GradientHealth(dump_dir=tmp_path / "file"))
    assert "could not be saved" in error.message


@pytest.mark.parametrize("kind", [Net, TwoOptimizers])
def test_a_replay_leaves_no_trace(kind, monkeypatch):
    def finish(net, loss):
        net.calls += 1
        net.log("loss", loss)
        return net.average(loss.reshape(1)) * (torch.rand(()) if net.index != 4 else torch.nan)

    def train():
        model = kind(finish=finish, average=EMALogMeanExp(), calls=0)
        assert fit(model, batches(12))["skipped_steps"] == 1
        return model, torch.rand(())

    replayed, after_replay = train()
    monkeypatch.setattr("mine.health.incident.replay", lambda *_: None)
    reference, after = train()
    assert_same_weights(replayed, reference)
    assert (replayed.calls, replayed.trainer.global_step) == (reference.calls, reference.trainer.global_step)
    assert after_replay == after


def test_a_bad_batch_does_not_poison_batch_norm():
    model = Net(lambda net, h: net.norm(h), norm=nn.BatchNorm1d(8))
    assert fit(model, batches(bad=[0, 23]))["skipped_steps"] == 2
    assert model.eval().loss(batches()[0]).isfinite()


@pytest.mark.parametrize("shift", [100, 0])
def test_a_moving_average_that_overflows_is_caught(shift):
    def middle(net, hidden):
        net.average.lerp_((hidden.detach() + shift * (net.index == 7)).exp().mean(), 0.01)
        return hidden

    model = Net(middle)
    model.register_buffer("average", torch.ones(()))
    model.register_buffer("mask", torch.full((4,), -torch.inf))
    if shift:
        assert "`average` holds NaN or infinity" in stopped_by(model, batches(200)).message
    else:
        assert_healthy(fit(model))


def test_the_projects_own_average_is_watched_and_the_callback_can_be_used_again():
    def middle(net, hidden):
        net.average.log_average += torch.inf if net.index == 3 else 0
        return hidden + net.average(hidden)

    health = GradientHealth()
    error = stopped_by(Net(middle, average=EMALogMeanExp()), batches(200), health)
    assert (error.code, "`average.log_average`" in error.message) == ("non_finite", True)
    assert_healthy(fit(Net(), batches(3), health), steps=3)


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"save_weights_only": True}])
def test_bad_weights_never_replace_the_last_good_checkpoint(when, tmp_path):
    def poison(trainer, model, *_):
        if trainer.global_step == 6:
            model.body.weight.data[0, 0] = torch.inf

    checkpoint = ModelCheckpoint(tmp_path, "model", enable_version_counter=False, **when)
    callbacks = [LambdaCallback(on_train_batch_end=poison), checkpoint]
    with pytest.raises(GradientHealthError, match=r"non_finite.*`body\.weight` holds NaN"):
        fit(Net(), batches(3), callbacks=callbacks, max_epochs=4, enable_checkpointing=True)
    saved = torch.load(tmp_path / "model.ckpt", weights_only=True)
    assert saved["state_dict"]["body.weight"].isfinite().all()


@pytest.mark.parametrize("optimizer", [None, fused])
def test_a_scaler_that_skips_every_step_is_caught(optimizer):
    error = stopped_by(Net(lambda net, h: NaNBackward.apply(h), optimizer=optimizer), batches(200), precision="fp16")
    assert error.code == "skipped_steps"
    assert re.search("32 steps in a row.*`NaNBackward`.*bf16", error.message)


def test_a_scale_that_collapses_is_caught():
    model = Net(lambda net, h: NaNBackward.apply(h) if net.index % 2 else h)
    error = stopped_by(model, batches(200), precision="fp16")
    assert (error.code, "collapsed" in error.message) == ("skipped_steps", True)


@pytest.mark.parametrize("optimizer", [None, fused])
@pytest.mark.parametrize(("first_scale", "weight"), [(2.0**40, 1), (2.0**16, 3e5)])
def test_the_scalers_calibration_is_no_fault(first_scale, weight, optimizer):
    model = Net(finish=lambda net, loss: weight * loss, optimizer=optimizer)
    summary = fit(model, precision="fp16", scaler=torch.amp.GradScaler("cpu", init_scale=first_scale))
    assert_healthy(summary)
    assert summary["skipped_steps"] > 15
    assert summary["loss_scale"] == first_scale / 2 ** summary["skipped_steps"]
    assert model.trainer.optimizers[0].state[model.head.weight]["step"] == 50 - summary["skipped_steps"]
