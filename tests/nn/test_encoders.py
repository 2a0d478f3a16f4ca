import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy, pad
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

from mine.nn.encoders import ImageEncoder, LabelEncoder, SequenceEncoder
from mine.nn.optim import parameter_groups
from tests.nn.helpers import gradients


def held_out_cross_entropy(encoder, x, labels, train_rows, steps, batch):
    order = torch.randperm(len(x))
    train, test = order[:train_rows], order[train_rows:]
    optimizer, average = torch.optim.AdamW(parameter_groups(encoder, 3e-3, 0.01)), AveragedModel(encoder)
    for step in range(steps):
        rows = train[torch.randint(train_rows, (batch,))]
        optimizer.zero_grad()
        cross_entropy(encoder(x[rows]), labels[rows]).backward()
        optimizer.step()
        if step >= 0.7 * steps:
            average.update_parameters(encoder)
    return cross_entropy(average(x[test]), labels[test])


def test_the_image_encoder_reads_digits():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = ((pixels - pixels.mean()) / pixels.std()).float().view(-1, 1, 8, 8)
    assert held_out_cross_entropy(ImageEncoder(1, 10), images, labels, 1250, steps=200, batch=128) < 0.11


@pytest.mark.parametrize("make_encoder", [ImageEncoder, SequenceEncoder])
def test_position_survives_the_pooling(make_encoder):
    # One bright spot, at either of two places that no edge is near enough to tell apart. Chance is 0.69.
    labels, x = torch.arange(200) % 2, torch.randn(200, 1, 64) * 0.1
    x[torch.arange(200), 0, 24 + 16 * labels] = 3
    x = x.unsqueeze(2) if make_encoder is ImageEncoder else x
    assert held_out_cross_entropy(make_encoder(1, 2, widths=(8, 16)), x, labels, 100, steps=250, batch=16) < 0.45


@given(st.integers(1, 40), st.integers(1, 40))
def test_images_of_any_size_are_embedded_row_by_row(height, width):
    encoder, images = ImageEncoder(3, 5, widths=(4, 4), per_channel=True), torch.randn(3, 3, height, width)
    assert_close(encoder(images)[1:2], encoder(images[1:2]))


def test_large_images_are_strided_down():
    encoder, shapes = ImageEncoder(3, 5), []
    encoder.pooling.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    encoder(torch.randn(1, 3, 64, 64))
    assert shapes == [(1, 64, 8, 8)]


@given(st.integers(1, 12), st.integers(0, 9), st.integers(0, 9), st.sampled_from([0, 7, math.nan]))
def test_padding_a_sequence_changes_nothing(length, before, after, filler):
    encoder, x = SequenceEncoder(2, 5, widths=(4, 4, 4)), torch.randn(3, 2, length)
    mask = pad(torch.ones(3, length, dtype=torch.bool), (before, after))
    outcomes = []
    for arguments in [(x,), (pad(x, (before, after), value=filler), mask)]:
        encoder.zero_grad()
        embedding = encoder(*arguments)
        embedding.sum().backward()
        outcomes.append((embedding, gradients(encoder)))
    assert_close(*outcomes, rtol=1e-4, atol=1e-5)


def test_equal_labels_and_only_they_share_an_embedding():
    first, second, third = LabelEncoder(3, 4)(torch.tensor([2, 0, 2], dtype=torch.int32))
    assert first.equal(third)
    assert not first.equal(second)
