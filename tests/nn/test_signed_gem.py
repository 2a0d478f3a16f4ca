import pytest
import torch
from torch.testing import assert_close

from mine.nn.signed_gem import SignedGeM, log_power_means


def tokens_and_mask():
    """Channels that are centred, all positive, all negative, and with one token that stands out."""
    tokens, mask = torch.randn(6, 4, 257), torch.arange(257) < torch.tensor([1, 2, 9, 50, 200, 257])[:, None]
    tokens[:, 1] += 6
    tokens[:, 2] -= 6
    tokens[:, 3, 0] = 30
    return tokens.where(mask[:, None], torch.nan), mask


def reference(tokens, p):
    return torch.cat([(sign * tokens.double()).clamp(min=1e-6).pow(p).nanmean(-1).pow(1 / p) for sign in (1, -1)], 1)


@pytest.mark.parametrize("p", [1, 1.3, 2, 3, 5, 10, 30])
def test_both_forms_are_the_power_means_of_the_real_tokens(p):
    (tokens, mask), pooling = tokens_and_mask(), SignedGeM(p)
    expected = reference(tokens, p).float()
    assert_close(pooling(tokens, mask), expected, rtol=1e-4, atol=1e-6)
    assert_close(pooling.interpolate(log_power_means(tokens, mask)), expected, rtol=0.02, atol=1e-6)


def test_at_1_the_halves_differ_by_the_mean():
    tokens, mask = tokens_and_mask()
    positive, negative = SignedGeM(1).interpolate(log_power_means(tokens, mask)).chunk(2, 1)
    assert_close(positive - negative, tokens.nanmean(-1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("channels", [None, 8])
def test_the_exponent_gets_the_same_gradient_from_both(p, channels):
    (tokens, mask), pooling = tokens_and_mask(), SignedGeM(p, channels)
    exact, interpolated = (
        torch.autograd.grad(pooled.sum(), pooling.exponent)
        for pooled in (pooling(tokens, mask), pooling.interpolate(log_power_means(tokens, mask)))
    )
    assert_close(interpolated, exact, rtol=0.05, atol=0.01)
