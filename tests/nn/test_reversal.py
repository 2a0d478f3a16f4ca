import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mine import reverse_gradient


@given(st.floats(-5, 5), st.booleans())
def test_a_leaf_gets_the_negated_gradient(scale, as_tensor):
    x, upstream = torch.randn(4, dtype=torch.float64, requires_grad=True), torch.randn(4, dtype=torch.float64)
    y = reverse_gradient(x, torch.tensor(scale, dtype=torch.float64) if as_tensor else scale)
    y.backward(upstream)
    assert y.equal(x)
    assert_close(x.grad, -scale * upstream)


def test_a_saved_activation_survives_even_an_in_place_layer_after_it():
    x = torch.randn(6, requires_grad=True)
    reverse_gradient(x.tanh()).relu_().sum().backward()
    assert_close(x.grad, -(1 - x.tanh() ** 2) * (x > 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_its_dtype(dtype):
    x = torch.ones(3, dtype=dtype, requires_grad=True)
    y = reverse_gradient(x, torch.tensor(0.5))
    y.sum().backward()
    assert y.dtype == dtype
    assert x.grad.tolist() == [-0.5] * 3


def test_second_derivatives_pass_through():
    x = torch.tensor(2.0, requires_grad=True)
    (slope,) = torch.autograd.grad(reverse_gradient(x) * x**2, x, create_graph=True)
    assert slope == 2 * 4 - 4
    assert torch.autograd.grad(slope, x)[0] == (2 * 2 - 2 * 2) - 2 * 2
