"""The simulated device refuses what CUDA refuses. On a real GPU, these tests check those rules against the truth."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mine.training.runtime import math_mode
from tests.simulated_cuda import counting

REFUSED = {
    "adding a CPU tensor": lambda x: x + torch.ones(4),
    "stacking a CPU scalar": lambda x: torch.stack([x[0], torch.tensor(1.0)]),
    "adding into a CPU scalar": lambda x: torch.tensor(1.0).add_(x[0]),
    "indexing a CPU tensor": lambda x: torch.ones(4)[x.long()],
    "index_select by CPU indices": lambda x: x.index_select(0, torch.arange(2)),
    "numpy": lambda x: np.asarray(x),
    "a product of integers": lambda x: x.long()[None] @ x.long()[:, None],
    "histogram": lambda x: torch.histogram(x, 2),
    "a CPU generator": lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
}
COSTS = {  # launches, syncs, uploads
    "a view": (lambda x: x[1:].unsqueeze(0), (0, 0, 0)),
    "a CPU scalar": (lambda x: x * torch.tensor(2.0), (1, 0, 0)),
    "item": (lambda x: x[0].item(), (0, 1, 0)),
    "cpu": (lambda x: x.cpu(), (0, 1, 0)),
    "to": (lambda x: torch.ones(2).to(x.device), (0, 0, 1)),
    "as_tensor": (lambda x: torch.as_tensor(np.ones(2), device=x.device), (0, 0, 1)),
    "new_tensor": (lambda x: x.new_tensor([1, 2]), (0, 0, 1)),
    "a mask": (lambda x: x[x > 1], (2, 1, 0)),
    "filling by a mask": (lambda x: x.index_put_((x > 1,), torch.tensor(0.0)), (2, 0, 0)),
    "assigning a number": (lambda x: x.__setitem__(slice(2), 1.0), (1, 0, 0)),
    "assigning a number by a mask": (lambda x: x.__setitem__(x > 1, 1.0), (2, 0, 0)),
    "CPU indices": (lambda x: x[torch.arange(2)], (1, 0, 1)),
    "a list of indices": (lambda x: x[[0, 2]], (1, 0, 1)),
    "NumPy indices": (lambda x: x[np.arange(2)], (1, 0, 1)),
    "unique": (lambda x: x.unique(), (1, 1, 0)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(name):
    x = torch.arange(4.0, device="cuda")
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|cuda"):
        REFUSED[name](x)


@pytest.mark.simulated
@pytest.mark.parametrize("name", COSTS)
def test_it_counts(name):
    (operation, expected), x = COSTS[name], torch.arange(4.0, device="cuda")
    with counting() as counts:
        operation(x)
    assert (counts.launches, counts.syncs, counts.uploads) == expected


@pytest.mark.simulated
def test_it_has_no_compiler_for_any_operator_that_torch_sends_to_triton():
    overrides = Path(torch.__file__).with_name("_native").glob("ops/*/*.py")
    assert {path.parent.name for path in overrides if "triton_utils" in path.read_text()} == {"bmm_outer_product"}
    row = torch.ones(2, 1, 3, device="cuda", requires_grad=True)
    product = row @ torch.ones(2, 3, 4, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="C compiler"):
        product.sum().backward()


@pytest.mark.simulated
def test_a_run_needs_no_compiler_whatever_the_shapes():
    column = torch.ones(2, 3, 1, device="cuda")
    with math_mode(column.device, tf32=False):
        assert (column @ column.mT).sum() == 18
    assert torch.backends.python_native.triton.enabled


def test_it_has_its_own_random_state():
    host, before = torch.get_rng_state(), torch.cuda.get_rng_state()
    first = torch.rand(3, device="cuda")
    assert not torch.equal(torch.rand(3, device="cuda"), first)
    torch.cuda.set_rng_state(before)
    assert torch.equal(torch.rand(3, device="cuda"), first)
    assert torch.equal(torch.get_rng_state(), host)


def test_two_gpus_are_two_devices():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(1):
        made = [torch.ones(2, device="cuda"), torch.ones(2).to("cuda"), torch.ones(2).cuda()]
    assert [tensor.device.index for tensor in made] == [1, 1, 1]
    with pytest.raises(RuntimeError, match="same device"):
        made[0] + torch.ones(2, device="cuda")
