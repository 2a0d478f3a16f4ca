import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mine.nn.correction import CorrectedCritic, draw_mismatched
from mine.nn.critics import SeparableCritic


def pairs(rows):
    x = torch.randn(2, rows, 3)
    return x, 0.5 * x + 0.3 * torch.randn_like(x)


def corrected(is_trained, hidden=(8, 8)):
    torch.manual_seed(0)
    critic = CorrectedCritic(SeparableCritic(nn.Identity(), nn.Identity()), 3, hidden, copies=2)
    critic.standardise(*pairs(500))
    if is_trained:
        nn.init.normal_(critic.output)
    return critic


def test_it_starts_as_its_base():
    critic, (x, y) = corrected(is_trained=False), pairs(20)
    assert torch.allclose(critic.score_all(*critic.embed(x, y)), x @ y.mT, atol=1e-6)


@pytest.mark.parametrize("hidden", [(8,), (8, 4, 6)])
def test_a_pair_scores_the_same_alone_as_among_all(hidden):
    critic, (x, y) = corrected(is_trained=True, hidden=hidden), pairs(150)  # more pairs than are scored at once
    every = critic.score_all(*critic.embed(x, y))
    assert (every - x @ y.mT).std() > 0.05
    rotated = critic.score_matched(*critic.embed(x, y.roll(-1, 1)))
    assert torch.allclose(every.diagonal(1, 1, 2), rotated[:, :-1], atol=1e-5)


def test_drawn_negatives_give_the_partition_sum_of_all_pairs_and_its_gradient():
    critic, (x, y) = corrected(is_trained=True), pairs(40)
    every = critic(x, y)
    exact = every.negative.double().exp()[:, every.keep].mean(1)
    drawn = torch.stack([critic(x, y, negatives=4).negative.double().exp().mean((1, 2)) for _ in range(200)]).mean(0)
    assert drawn.tolist() == pytest.approx(exact.tolist(), rel=0.01)
    ours, reference = (torch.autograd.grad(partition.sum(), critic.output)[0] for partition in (drawn, exact))
    assert (ours - reference).norm() < 0.02 * reference.norm()
    assert torch.allclose(critic(x, y, negatives=4).positive, every.positive, atol=1e-5)


@given(st.integers(2, 30), st.sampled_from([0.0, 1.0, 1e4]), st.integers(0, 100))
def test_no_true_pair_is_ever_drawn(rows, scale, seed):
    torch.manual_seed(seed)
    drawn, log_partition = draw_mismatched(scale * torch.randn(2, rows, rows), 3 * rows)
    assert (drawn // rows != drawn % rows).all()
    assert log_partition.isfinite().all()
