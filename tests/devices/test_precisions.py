"""Each precision is the one that was asked for, as a user's own encoder sees it."""

import pytest
import torch

import mine
from tests.helpers import gaussian


class Witness(torch.nn.Linear):
    seen = []  # noqa: RUF012 (the folds' copies share it)

    def __init__(self, in_features):
        super().__init__(in_features, 4)

    def forward(self, x):
        output = super().forward(x)
        if self.training and output.is_cuda and output.requires_grad:
            with torch.autocast("cuda", enabled=False):
                a = torch.linspace(-1, 1, 128**2, device=x.device).reshape(128, 128).mul(1e4).sin()
                self.seen.append((output.dtype, (a @ a - a.double() @ a.double()).abs().max().item()))
        return output


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_each_precision_is_the_real_one_and_tf32_is_off(precision, dtype):
    Witness.seen.clear()
    overrides = ["preset=fast", "training.max_steps=2", "accelerator=gpu", f"encoder.x._target_={__name__}.Witness"]
    result = mine.estimate(*gaussian(2, 0.8, 300), overrides=[*overrides, f"precision={precision}"])
    dtypes, errors = zip(*Witness.seen, strict=True)
    assert dtypes[-1] == dtype
    assert max(errors) < 3e-4  # TF32 would be off by more than 1e-3
    assert (result.health["loss_scale"] is not None) == (precision == "fp16")


@pytest.mark.slow
def test_the_precisions_agree_on_the_default_task():
    task = mine.tasks.get("ring")
    x, y = task.sample(10_000, 0)
    found = [
        mine.estimate(x, y, overrides=["accelerator=gpu", "tf32=true", f"precision={precision}"]).mi
        for precision in ("fp32", "bf16", "fp16")
    ]
    assert 0 < max(found) - min(found) < 0.03
    assert found[0] == pytest.approx(task.mi, abs=0.05)
