import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from mine.nn.critics import JointCritic, SeparableCritic
from mine.nn.layers import MLP, Linear, PerCopy


def make_critic(kind, copies):
    encoders = MLP(3, [8], 4, copies), MLP(2, [8], 4, copies)
    return SeparableCritic(*encoders) if kind == "separable" else JointCritic(*encoders, 4, 4, [8, 6], copies)


@pytest.mark.parametrize("kind", ["separable", "joint"])
@given(copies=st.sampled_from([None, 1, 3]), rows=st.integers(2, 7), negatives=st.none() | st.integers(1, 9))
def test_every_score_is_that_of_its_pair(kind, copies, rows, negatives):
    critic, leading = make_critic(kind, copies), () if copies is None else (copies,)
    x, y = torch.randn(*leading, rows, 3), torch.randn(*leading, rows, 2)
    by_shift = torch.stack([critic.score_matched(*critic.embed(x, y.roll(-k, -2))) for k in range(rows)], -1)
    scores = critic(x, y, negatives)
    assert_close(scores.positive, by_shift[..., 0])
    if negatives is not None and negatives < rows - 1:
        assert scores.keep is None
        assert_close(scores.negative, by_shift[..., 1 : negatives + 1])
        return
    for i in range(rows):
        assert_close(scores.negative[..., i, :], by_shift[..., i, :].roll(i, -1))
        assert scores.keep[i].tolist() == [j != i for j in range(rows)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_inner_product_stays_in_fp32_under_autocast(dtype):
    x = (torch.randn(5, 4) * 300).to(dtype)
    with torch.autocast("cpu", dtype):
        scores = SeparableCritic(nn.Identity(), nn.Identity())(x, x)
    assert_close(scores.negative, x.float() @ x.float().T)
    assert_close(scores.positive, scores.negative.diagonal())


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("middle", [(5,), (5, 2)])
def test_each_copy_of_a_linear_layer_uses_its_own_weights(bias, middle):
    layer, x = Linear(3, 4, copies=2, bias=bias), torch.randn(2, *middle, 3)
    expected = [x[k] @ layer.weight[k] + (layer.bias[k] if bias else 0) for k in range(2)]
    assert_close(layer(x), torch.stack(expected))


def test_per_copy_hands_each_module_its_slice_of_every_argument():
    members, x, y = [nn.Bilinear(3, 2, 4) for _ in range(2)], torch.randn(2, 5, 3), torch.randn(2, 5, 2)
    assert_close(PerCopy(members)(x, y), torch.stack([members[k](x[k], y[k]) for k in range(2)]))
