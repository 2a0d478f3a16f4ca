"""`GradientHealth` and `check_function` on the GPU."""

import pytest
import torch

import mine
from tests.health.helpers import Double, Net, assert_healthy, assert_same_weights, batches, codes, fit, fused, watch

GPU = {"accelerator": "cuda", "devices": 1}
PRECISIONS = ["32-true", "bf16-mixed", "16-mixed"]


@pytest.mark.parametrize("optimizer", [None, fused])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_healthy_model_raises_no_alarm(precision, optimizer):
    model = Net(lambda net, hidden: Double.apply(hidden), optimizer=optimizer)
    summary = fit(model, batches(25), precision=precision, **GPU)
    assert_healthy(summary, steps=25)
    assert (summary["loss_scale"] is not None) == (precision == "16-mixed")


@pytest.mark.parametrize("optimizer", [None, fused])
def test_a_bad_step_is_as_if_left_out(optimizer):
    model, reference, bad = Net(optimizer=optimizer), Net(optimizer=optimizer), {0, 5, 12}
    summary = fit(model, batches(14, bad), **GPU)
    good = [batch for index, batch in enumerate(batches(14)) if index not in bad]
    assert fit(reference, good, **GPU)["skipped_steps"] == 0
    assert_same_weights(model, reference)
    assert (summary["skipped_steps"], codes(summary), summary["warnings"][0]["step"]) == (3, ["non_finite"], 0)
    assert "the batch already held NaN" in summary["warnings"][0]["message"]


@pytest.mark.parametrize(("precision", "optimizer"), [("32-true", fused), ("bf16-mixed", None), ("16-mixed", fused)])
def test_a_nan_is_traced_and_its_batch_opens_on_a_cpu(precision, optimizer, tmp_path):
    model = Net(lambda net, h: torch.nn.functional.dropout(h) + (h - h).sqrt(), optimizer=optimizer)
    with pytest.raises(mine.GradientHealthError, match="the backward of `sqrt` in `Net`"):
        fit(model, precision=precision, default_root_dir=tmp_path, **GPU)
    assert all(weight.isfinite().all() for weight in model.parameters())
    saved = torch.load(min(tmp_path.rglob("bad_batch*.pt")), weights_only=True)
    assert all(tensor.is_cpu for tensor in (*saved["batch"], *saved["state_dict"].values()))
    assert saved["random_state"].keys() == {"cpu", "cuda"}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("optimizer", [None, fused])
def test_a_plain_loop_skips_a_bad_step(optimizer, scaled):
    model = Net(optimizer=optimizer).cuda()
    summary = watch(
        model, batches(24, [5]), accumulate=2, scaler=torch.amp.GradScaler(init_scale=8) if scaled else None
    )
    assert (summary["steps"], summary["skipped_steps"], codes(summary)) == (12, 1, ["non_finite"])
    assert "the batch already held NaN" in summary["warnings"][0]["message"]
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_a_weight_without_a_gradient_is_named():
    with pytest.raises(mine.GradientHealthError, match=r"body\.weight") as caught:
        fit(Net(lambda net, hidden: hidden.detach(), optimizer=fused), batches(200), **GPU)
    assert caught.value.code == "no_gradient"


class Halved(Double):
    @staticmethod
    def backward(ctx, gradient):
        return gradient


class RandomMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mask = torch.rand(x.shape, device=x.device) > 0.5
        return x * ctx.mask

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.mask


@pytest.mark.parametrize("shape", [(4, 3), (10, 10)], ids=["every element", "random directions"])
def test_check_function_tells_right_from_wrong(shape):
    x = torch.randn(shape, device="cuda")
    random_state = torch.cuda.get_rng_state()
    assert mine.check_function(RandomMask, x).problems == []
    assert torch.equal(torch.cuda.get_rng_state(), random_state)
    (problem,) = mine.check_function(Halved, x).problems
    assert "0.5 times" in problem
    assert mine.check_function(Halved, x, reference=lambda x: x + 0).problems == []


class Scaled(torch.autograd.Function):
    """Takes a scalar that may stay on the CPU, as torch's own operators do."""

    @staticmethod
    def forward(ctx, factor, x):
        ctx.save_for_backward(factor, x)
        return factor * x

    @staticmethod
    def backward(ctx, gradient):
        factor, x = ctx.saved_tensors
        return (gradient * x).sum().to(factor), gradient * factor


def test_check_function_takes_a_cpu_scalar_beside_gpu_tensors():
    assert mine.check_function(Scaled, torch.tensor(1.5), torch.randn(4, 3, device="cuda")).problems == []
