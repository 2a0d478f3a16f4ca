"""Sound ways to train that look like faults from a distance."""

import copy
import logging

import pytest
import torch
from lightning.pytorch.callbacks import BackboneFinetuning
from lightning.pytorch.profilers import PyTorchProfiler
from torch import nn
from torch.utils.checkpoint import checkpoint

from mine import GradientHealth, GradientHealthError
from mine.health import callback
from tests.health.helpers import (
    PRECISIONS,
    Batches,
    Double,
    Net,
    TwoOptimizers,
    assert_healthy,
    assert_same_weights,
    batches,
    fit,
    fused,
    trainer,
)


class Block(nn.Module):
    expected_functions = (Double,)

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return Double.apply(self.linear(x)).tanh()


class BrokenGraph(Block):
    def forward(self, x):
        x = self.linear(x)
        torch._dynamo.graph_break()
        return Untraceable.apply(Double.apply(x))


class Untraceable(Double):
    @staticmethod
    def forward(ctx, x):
        return 2 * x + 0 * x.detach().sum().item()


class Validates(Net):
    def validation_step(self, batch):
        return self.loss(batch)


class DonskerVaradhan(Net):
    """Its loss ignores a shift of the scores, so the gradient of the last bias and of `offset` is exactly 0."""

    def loss(self, batch):
        scores = self.head(self.body(batch[0]).tanh()).float() + self.offset
        return scores[0].logsumexp(0) - scores[1].mean()


class ByHand(Net):
    def on_train_batch_end(self, *_):
        for parameter in self.body.parameters():
            parameter.data -= 0.01 * parameter.grad
            parameter.grad = None


def with_block(block=None, run=lambda block, hidden: block(hidden), kind=Net, **attributes):
    return kind(lambda net, hidden: run(net.block, hidden), block=Block() if block is None else block, **attributes)


def penalty(net, points):
    (slope,) = torch.autograd.grad(Double.apply(net.body(points)).tanh().sum(), points, create_graph=True)
    return slope.square().mean()


def zero_initialised():
    model = with_block()
    for layer in (model.head, model.block.linear):
        nn.init.zeros_(layer.weight)
    nn.init.ones_(model.block.linear.bias)
    return model


def trains_only(*names):
    return lambda net: torch.optim.Adam([p for name in names for p in net.get_submodule(name).parameters()])


MODELS = {
    "frozen layers": lambda: with_block(Block().requires_grad_(False), body=nn.Linear(4, 8).requires_grad_(False)),
    "frozen by eval and no_grad": lambda: with_block(
        Block().eval(), lambda block, h: h + torch.no_grad()(block)(h), optimizer=trains_only("body", "head")
    ),
    "fused optimizer": lambda: with_block(optimizer=fused),
    "two optimizers": TwoOptimizers,
    "checkpointing": lambda: with_block(run=lambda block, h: checkpoint(block, h, use_reentrant=False)),
    "re-entrant checkpointing": lambda: with_block(run=lambda block, h: checkpoint(block, h, use_reentrant=True)),
    "zero-initialised layers": zero_initialised,
    "shift-invariant loss": lambda: DonskerVaradhan(offset=nn.Parameter(torch.zeros(()))),
}
MODELS_IN_FP32 = {
    "bias before batch norm": lambda: with_block(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))),
    "layer used now and then": lambda: Net(lambda net, h: net.block(h) if net.index % 7 == 3 else h, block=Block()),
    "stop-gradient branch": lambda: with_block(run=lambda block, h: block(h) * block(h).detach()),
    "target network": lambda: with_block(
        run=lambda block, h: h + block(h).detach(), block=nn.Linear(8, 8), optimizer=trains_only("body", "head")
    ),
    "gradient penalty": lambda: Net(finish=lambda net, x: x + penalty(net, torch.randn(5, 4, requires_grad=True))),
    "grid of a differential equation": lambda: Net(
        finish=lambda net, x: x + penalty(net, net.grid), grid=torch.randn(5, 4, requires_grad=True)
    ),
    "updated by hand": lambda: ByHand(optimizer=trains_only("head")),
    "plain tensor in the optimizer": lambda: Net(
        lambda net, h: h * net.gain,
        optimizer=lambda net: torch.optim.Adam([*net.parameters(), net.gain]),
        gain=torch.ones(8, requires_grad=True),
    ),
    "sparse gradients": lambda: Net(
        lambda net, h: h + net.table(torch.arange(16) % 5),
        optimizer=lambda net: torch.optim.SGD(net.parameters(), lr=0.01),
        table=nn.Embedding(9, 8, sparse=True),
    ),
    "complex weights": lambda: Net(
        lambda net, h: (h * net.gain).abs(), gain=nn.Parameter(torch.ones(8, dtype=torch.complex64))
    ),
    "lazy layers": lambda: with_block(nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d())),
    "L-BFGS": lambda: Net(optimizer=lambda net: torch.optim.LBFGS(net.parameters(), lr=0.1, max_iter=2)),
    "steps left out": lambda: Net(finish=lambda net, loss: None if net.index % 2 else loss),
    "torch.func": lambda: Net(lambda net, h: torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(h)),
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", MODELS)
def test_in_every_precision(name, precision):
    assert_healthy(fit(MODELS[name](), precision=precision))


@pytest.mark.parametrize("name", MODELS_IN_FP32)
def test_unusual_models(name):
    assert_healthy(fit(MODELS_IN_FP32[name]()))


def test_the_shift_invariant_gradients_are_truly_zero():
    model = MODELS["shift-invariant loss"]()
    model.loss(batches()[0]).backward()
    assert model.head.bias.grad == model.offset.grad == 0


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_true_precisions(precision):
    model = Net()
    model.loss = lambda batch: (model.head(model.body(batch[0])) - batch[1]).square().mean()
    assert_healthy(fit(model, precision=precision))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_gradient_accumulation(precision):
    assert_healthy(fit(with_block(), batches(100), precision=precision, accumulate_grad_batches=2))


def test_data_that_requires_grad():
    x = torch.randn(16, 4, requires_grad=True)
    assert_healthy(fit(Net(), [(x[:8], torch.ones(8, 1))] * 50))


def test_validation_under_no_grad():
    health = GradientHealth()
    trainer(health, val_check_interval=5).fit(with_block(kind=Validates), Batches(batches()), Batches(batches(2)))
    assert_healthy(health.summary())


def test_a_backbone_that_is_unfrozen_later():
    model = Net(lambda net, h: net.backbone(h), backbone=Block(), optimizer=trains_only("body", "head"))
    assert_healthy(fit(model, batches(45), callbacks=[BackboneFinetuning(1)], max_epochs=2), steps=90)


@pytest.mark.parametrize(
    ("dtype", "precision", "error"),
    [
        pytest.param(torch.float32, "fp32", lambda gap: (-gap).relu(), id="a hinge, which ends at exactly 0"),
        pytest.param(torch.float64, "64-true", torch.square, id="a square, which dwindles"),
    ],
)
def test_convergence_is_not_a_vanishing_gradient(dtype, precision, error):
    model = Net(optimizer=lambda net: torch.optim.SGD(net.parameters(), lr=0.1))
    model.loss = lambda batch: error(model.head(model.body(batch[0])) - batch[1]).mean()
    assert_healthy(fit(model.to(dtype), [(torch.ones(1, 4), torch.ones(1, 1))] * 90, precision=precision), steps=90)
    assert model.head.weight.grad.norm() < 1e-8


def test_the_users_profiler_still_works(tmp_path):
    assert_healthy(
        fit(with_block(), batches(12), profiler=PyTorchProfiler(tmp_path, "profile", row_limit=-1)), steps=12
    )
    assert "Double" in (tmp_path / "fit-profile.txt").read_text()


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("whole", [False, True])
def test_compiled_models_get_one_note_and_no_recompilation(whole, backend, caplog):
    torch.compiler.reset()
    model = with_block(None if whole else torch.compile(Block(), backend=backend, fullgraph=True))
    model.training_step = lambda batch: model.loss(batch)
    model = torch.compile(model, backend=backend) if whole else model
    with torch._dynamo.config.patch(error_on_recompile=True), caplog.at_level(logging.WARNING, "mine.health"):
        summary = fit(model)
    assert_healthy(summary)
    assert len(summary["notes"]) == caplog.text.count("torch.compile hides custom Functions") == 1


def test_a_function_that_breaks_the_compiled_graph():
    torch.compiler.reset()
    assert_healthy(fit(with_block(torch.compile(BrokenGraph(), backend="aot_eager"))))


def test_compiling_hides_no_starved_parameter():
    block = torch.compile(Block(), backend="aot_eager")
    with pytest.raises(GradientHealthError, match=r"no_gradient.*`block\.linear\.weight`"):
        fit(with_block(block, lambda block, h: h + block(h).detach()))


def test_a_sharded_strategy_is_told_that_nothing_is_checked(monkeypatch):
    monkeypatch.setattr(callback, "SingleDeviceStrategy", callback.DDPStrategy)
    assert "no check can run" in fit(Net(), batches(2))["notes"][0]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_healthy_run_is_silent_and_unchanged(precision, capfd, recwarn):
    def train(*callbacks):
        model = with_block(copy.deepcopy(block), optimizer=fused)
        trainer(*callbacks, precision=precision).fit(model, Batches(batches()))
        return model, torch.rand(()), capfd.readouterr(), {str(warning.message) for warning in recwarn}

    block = nn.Sequential(Block(), nn.BatchNorm1d(8), nn.Dropout())
    (plain, *before), (watched, *after) = train(), train(GradientHealth())
    assert_same_weights(plain, watched)
    assert before == after
