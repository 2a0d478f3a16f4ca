import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from torch.nn.functional import pad
from torch.testing import assert_close

from mine.nn.patches import PatchImageEncoder, PatchSequenceEncoder
from mine.nn.pooling import GeM, GridGeM, PowerMeanFunction
from tests.nn.helpers import gradients
from tests.nn.test_encoders import held_out_cross_entropy


@pytest.mark.parametrize("p", [torch.tensor(2.5), torch.tensor([1.0, 3.0, 9.0])])
def test_the_power_mean_has_the_right_gradients(p):
    x = torch.rand(2, 5, 2, 3, dtype=torch.float64) + 0.1
    assert torch.autograd.gradcheck(PowerMeanFunction.apply, (x.requires_grad_(), p.double().requires_grad_()))


@pytest.mark.parametrize("p", [1, 3, 40])
@pytest.mark.parametrize("channels", [None, 3])
def test_each_cell_is_pooled_as_gem_pools_it(p, channels):
    maps = torch.randn(2, 3, 4, 6) * 100
    cells = GridGeM(p, channels).by_cell(maps, (2, 3))
    assert cells.shape == (2, 3, 2, 2)
    assert_close(cells[..., 1, 0], GeM(p, channels)(maps[..., 2:, :3]))


@settings(max_examples=20)
@given(st.sampled_from([1, 3, 9]), st.integers(1, 70), st.integers(1, 70), st.integers(1, 3), st.integers(1, 3))
def test_images_of_any_size_are_embedded_row_by_row(channels, height, width, layers, cells):
    encoder = PatchImageEncoder((channels, height, width), 5, [4] * layers, cells=cells, noise=0.3).eval()
    images = torch.randn(3, channels, height, width)
    assert_close(encoder(images)[1:2], encoder(images[1:2]), rtol=1e-4, atol=1e-4)


@settings(max_examples=20)
@given(st.sampled_from([5, 100, 700, 10_000]), st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 6]))
def test_padding_a_sequence_changes_nothing(designed_length, length, padding, channels):
    encoder = PatchSequenceEncoder((channels, designed_length), 5, (4, 4, 4), per_channel=True).double()
    x, mask, outcomes = torch.randn(3, channels, length).double(), torch.ones(3, length, dtype=torch.bool), []
    for after in (0, padding):
        encoder.zero_grad()
        embedding = encoder(pad(x, (0, after)), pad(mask, (0, after)))
        embedding.sum().backward()
        outcomes.append((embedding, gradients(encoder)))
    assert_close(*outcomes, rtol=1e-2, atol=2e-3)  # GeM counts each padded zero as 1e-6


@pytest.mark.parametrize("shape", [(1, 30, 45), (20, 9, 9), (1, 1, 700), (1, 1, 5000)])
def test_strides_pass_over_no_value(shape):
    x = torch.randn(4, *shape, requires_grad=True)
    is_image = shape[1] > 1
    encoder = PatchImageEncoder(shape, 3, (16, 16, 8)) if is_image else PatchSequenceEncoder(shape[::2], 3, (16, 16, 8))
    encoder.output.linear.weight.data.zero_()
    (encoder(x) if is_image else encoder(x[:, 0], torch.ones(4, shape[2], dtype=torch.bool))).sum().backward()
    assert x.grad.abs().sum(0).all()


def test_digits_are_read_and_the_exponent_learns():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = ((pixels - pixels.mean()) / pixels.std()).float().view(-1, 1, 8, 8)
    encoder = PatchImageEncoder((1, 8, 8), 10, (16, 16, 64))
    assert held_out_cross_entropy(encoder, images, labels, 1250, steps=150, batch=64) < 0.11
    assert abs(encoder.pooling.p.item() - 3) > 0.3
