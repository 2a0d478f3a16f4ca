import numpy as np
import pytest
import torch
from torch import nn

import mine
from mine.estimators.critic import inputs
from tests.helpers import brief, fast, gaussian, normal

X, Y = gaussian(2, 0.8, 1500)


class FirstColumn(nn.Module):
    def __init__(self, in_features, width):
        super().__init__()
        assert in_features == 2
        self.layers = nn.Sequential(nn.Linear(1, width), nn.BatchNorm1d(width), nn.Tanh())

    def forward(self, x):
        return self.layers(x[:, :1])


OWN = [f"encoder.x._target_={__name__}.FirstColumn", "+encoder.x.width=8"]


def test_an_own_encoder_decides_what_the_critic_sees(tmp_path):
    result = fast(X, Y, *OWN, "training.max_steps=100")
    assert result.mi == pytest.approx(0.511, abs=0.1)  # of 1.022 in both columns
    result.critic.save(tmp_path / "own")
    with pytest.raises(mine.InputError, match="trust_encoder"):
        mine.load_critic(tmp_path / "own")
    assert np.array_equal(mine.load_critic(tmp_path / "own", trust_encoder=True).score(X, Y), result.critic.score(X, Y))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["encoder.x._target_=nowhere.Net"], "cannot be imported"),
        (OWN[:1], "width"),
        (["encoder.x._target_=torch.nn.Conv2d", "+encoder.x={in_channels:1,out_channels:1,kernel_size:1}"], "shape"),
        (["encoder.x.name=image"], "data.x_kind=images"),
        (["encoder=label"], "data.categorical"),
    ],
)
def test_an_unfit_encoder_is_refused(overrides, words):
    with pytest.raises(mine.InputError, match=words):
        brief(X, Y, *overrides)


def test_sequences_of_unequal_length():
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=400)
    sequences = [rng.normal(size=rng.integers(4, 10)) + 2 * own for own in label]
    assert fast(label, sequences, "training.max_steps=40", "encoder.widths=[8]").mi > 0.55


def test_more_classes_than_indicators():
    label = np.arange(6000) % 600
    result = brief(normal(600, 4)[label] + 0.1 * normal(6000, 4, seed=1), label.astype(str), "data.categorical=[y0]")
    assert 2 < result.mi < np.log(600)


def test_rows_computed_on_demand_give_the_same_number(monkeypatch):
    resident = brief(X, Y, "critic=separable", "accelerator=cpu").mi
    monkeypatch.setattr(inputs, "HOST_BYTES", 0)
    assert brief(X, Y, "critic=separable", "accelerator=cpu").mi == pytest.approx(resident, abs=1e-5)
    assert resident > 0.05


@pytest.mark.parametrize(
    "choice",
    ["critic=separable", "critic=joint", *(f"bound={name}" for name in ("dv", "nwj", "infonce", "smile", "js"))],
)
def test_every_critic_and_bound_learns_without_a_start(choice):
    overrides = ["preprocessing.enabled=false", "training.max_steps=150", "training.batch_size=64", choice]
    assert fast(X, Y, *overrides).mi == pytest.approx(1.022, abs=0.2)


@pytest.mark.slow
def test_compiling_gives_the_same_number():
    torch._dynamo.reset()
    plain, compiled = (brief(X, Y, "preprocessing.enabled=false", f"compile={flag}") for flag in ("false", "true"))
    assert compiled.mi == pytest.approx(plain.mi, abs=1e-3)


class PartlyFrozen(nn.Module):
    """One part is frozen by its mode, and one by its weights."""

    def __init__(self, backbone, finetune="unset"):
        super().__init__()
        self.arguments = backbone, finetune
        self.in_eval, self.fixed = nn.BatchNorm1d(2, affine=False).eval(), nn.BatchNorm1d(2).requires_grad_(False)
        self.trained = nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.1))

    def forward(self, x):
        if torch.is_grad_enabled():
            PartlyFrozen.seen = self.arguments, self.in_eval.training, self.fixed.training, self.trained[1].training
        return self.trained(self.fixed(self.in_eval(x)))


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        (["+encoder.x.backbone=resnet"], ("resnet", "unset")),
        (["encoder.x.backbone=18", "+encoder.x.finetune=last"], (18, "last")),
        (["+encoder.x.backbone._target_=builtins.dict", "+encoder.x.backbone.depth=2"], ({"depth": 2}, "unset")),
        (["+encoder.x.backbone=null"], (None, "unset")),
    ],
)
def test_an_own_encoder_keeps_its_frozen_parts_and_its_backbone_argument(keys, arguments):
    PartlyFrozen.seen = None
    brief(X[:200], Y[:200], f"encoder.x._target_={__name__}.PartlyFrozen", *keys)
    assert PartlyFrozen.seen == (arguments, False, False, True)
