"""What reaches the logger, the summary and the checkpoint."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

from mine import GradientHealth, InputError
from mine.health.codes import CODES, LOOP_CODES
from mine.health.metrics import MOST_CURVES, norm_metrics
from tests.health.helpers import PRECISIONS, Batches, Net, Recorder, batches, codes, fit, fused, trainer


@pytest.mark.parametrize("optimizer", [None, fused])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_logged_norms_are_the_true_unscaled_ones(precision, optimizer):
    reference, logger = Net().double(), Recorder()
    x, y = batches(1)[0]
    (reference.head(reference.body(x.double()).tanh()) - y).square().mean().backward()
    body, head = (nn.utils.get_total_norm([p.grad for p in m.parameters()]).item() for m in reference.children())
    expected = {"grad_norm/body": body, "grad_norm/head": head, "grad_norm/total": (body**2 + head**2) ** 0.5}
    expected |= {"health/skipped_steps": 0} | ({"health/loss_scale": 1024} if precision == "fp16" else {})

    options = {"scaler": torch.amp.GradScaler("cpu", init_scale=1024)} if precision == "fp16" else {}
    fit(Net(optimizer=optimizer), batches(1), precision=precision, logger=logger, log_every_n_steps=1, **options)
    assert logger.rows == [(0, pytest.approx(expected, rel=1e-5 if precision == "fp32" else 0.02))]


@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step"])
def test_a_model_may_unscale_a_fused_optimizers_gradients_by_hand(hook):
    def logged(model):
        scaler, logger = torch.amp.GradScaler("cpu", init_scale=1024), Recorder()
        fit(model, batches(3), precision="fp16", scaler=scaler, logger=logger, log_every_n_steps=1)
        return [row["grad_norm/total"] for _, row in logger.rows]

    model = Net(optimizer=fused)
    setattr(model, hook, lambda *_: model.trainer.precision_plugin.scaler.unscale_(model.trainer.optimizers[0]))
    assert logged(model) == pytest.approx(logged(Net(optimizer=fused)))


def test_skips_are_logged_on_lightnings_steps_and_at_the_end(tmp_path):
    logger = Recorder()
    fit(Net(), batches(25, bad=[9, 22]), GradientHealth(dump_dir=tmp_path), logger=logger, log_every_n_steps=10)
    assert [(step, row["health/skipped_steps"]) for step, row in logger.rows] == [(9, 1), (19, 1), (24, 2)]
    assert all(torch.tensor(list(row.values())).isfinite().all() for _, row in logger.rows)


def test_a_large_model_gets_few_curves_with_plain_names():
    metrics = norm_metrics({f"blocks.{i}.étage[{j}].weight": 1.0 for i in range(9) for j in range(16)})
    assert metrics == {f"grad_norm/blocks.{i}": 4.0 for i in range(9)} | {"grad_norm/total": 12.0}
    assert len(metrics) <= MOST_CURVES
    assert set(norm_metrics({"étage[0].weight": 1.0})) == {"grad_norm/_tage_0_", "grad_norm/total"}


def test_a_resumed_fit_ends_with_the_same_health(tmp_path):
    data, whole = batches(30, bad=[4, 24]), GradientHealth()
    fit(Net(), data, whole)

    first, second = trainer(GradientHealth()), GradientHealth()
    with pytest.warns(UserWarning, match="non_finite"):
        first.fit(Net(), Batches(data[:15]))
    first.save_checkpoint(tmp_path / "half.ckpt")
    trainer(second, max_epochs=2).fit(Net(), Batches(data[15:]), ckpt_path=tmp_path / "half.ckpt", weights_only=True)
    assert second.state_dict() == whole.state_dict()
    assert json.loads(json.dumps(second.summary(), allow_nan=False)) == whole.summary()
    assert (whole.summary()["steps"], whole.summary()["skipped_steps"]) == (30, 2)


def test_state_taken_by_an_earlier_callback_counts_the_step_just_made():
    health, steps = GradientHealth(), []
    earlier = LambdaCallback(on_train_batch_end=lambda *_: steps.append(health.state_dict()["steps"]))
    trainer(earlier, health).fit(Net(), Batches(batches(3)))
    assert steps == [1, 2, 3]


def test_one_callback_serves_one_fit_after_another():
    health = pickle.loads(pickle.dumps(GradientHealth()))
    assert codes(fit(Net(), batches(5, bad=[1]), health)) == ["non_finite"]
    assert fit(Net(), batches(3), pickle.loads(pickle.dumps(health))) == {
        "steps": 3,
        "skipped_steps": 0,
        "loss_scale": None,
        "warnings": [],
        "notes": [],
    }


def test_state_of_another_format_is_refused():
    with pytest.raises(InputError, match="format 2"):
        GradientHealth().load_state_dict({"format_version": 2})


@pytest.mark.parametrize("code", CODES + LOOP_CODES)
def test_the_manual_has_a_section_for_each_code(code):
    assert f"### `{code}`" in (Path(__file__).parents[2] / "docs/gradient-health.md").read_text()
