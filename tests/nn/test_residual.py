import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm
from torch import nn

from mine.nn.layers import Linear
from mine.nn.residual import LabelCritic, ResidualCritic


def silent(in_features, out_features):
    layer = Linear(in_features, out_features, copies=1)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    return layer


def test_it_starts_as_the_gaussian_log_density_ratio():
    rho = [0.95, 0.4]
    critic = ResidualCritic(silent(2, 4), silent(2, 4), torch.tensor([[*rho, 0.0]]), start_width=2)
    x, y = np.random.default_rng(0).uniform(-3, 3, size=(2, 50, 2))
    joint = sum(multivariate_normal(cov=[[1, r], [r, 1]]).logpdf(np.c_[x[:, k], y[:, k]]) for k, r in enumerate(rho))
    scores = critic(torch.tensor(x).float()[None], torch.tensor(y).float()[None]).positive[0].detach()
    assert scores.numpy() == pytest.approx(joint - norm.logpdf(x).sum(1) - norm.logpdf(y).sum(1), abs=1e-3)


def test_a_label_critic_is_normalised_over_the_classes():
    torch.manual_seed(0)
    prior = torch.tensor([[0.5, 0.3, 0.2]])
    inner = ResidualCritic(Linear(2, 4, copies=1), Linear(3, 4, copies=1), torch.zeros(1, 3), start_width=0)
    critic = LabelCritic(inner, torch.eye(3)[None], prior.log(), jitter=torch.ones(1, 2)).eval()
    x, classes = torch.randn(1, 20, 2), torch.arange(3)[None]
    ratios = critic.score_all(*critic.embed(x, classes)).exp()
    assert torch.allclose(ratios @ prior[0], torch.ones(1, 20), atol=1e-5)
    assert not torch.allclose(critic.train().score_all(*critic.embed(x, classes)).exp(), ratios)
