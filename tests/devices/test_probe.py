"""`mine.probe` and datasets, with a model or rows on the GPU."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import mine
from tests.helpers import BRIEF


def test_probe_moves_batches_to_the_model_and_leaves_it_there():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()).cuda(), torch.randn(200, 3)
    labels = x[:, 0] > 0
    (result,) = mine.probe(model, TensorDataset(x, labels), ["1"], overrides=BRIEF).results.values()
    assert result.device.startswith("cuda") and model[0].weight.is_cuda
    direct = mine.estimate(DataLoader(TensorDataset(model(x.cuda()).detach(), labels), 50), overrides=BRIEF)
    assert result.mi == pytest.approx(direct.mi, abs=0.01)
