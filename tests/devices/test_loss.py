"""`MILoss` and the other pieces for a user's own model give on the GPU what they give on the CPU."""

import copy

import pytest
import torch

import mine
from tests.simulated_cuda import counting

ROWS = 16
BOUNDS = ["mine", "dv", "nwj", "infonce", "smile", "js"]


def vectors():
    x = torch.randn(ROWS, 3)
    return x, x + 0.5 * torch.randn(ROWS, 3)


def padded_maps_and_labels():
    return (torch.randn(ROWS, 3, 5), torch.arange(5) <= torch.arange(ROWS)[:, None] % 5), torch.arange(ROWS) % 3


CASES = {
    **{bound: ({"bound": bound}, vectors, {}) for bound in BOUNDS},
    "joint": ({"critic": "joint", "negatives": 3}, vectors, {"mask": torch.arange(ROWS) % 4 > 0}),
    "minimize": ({"goal": "minimize", "ramp": 4}, vectors, {}),
    "game": ({"goal": "minimize", "critic": "separable"}, vectors, {}),
    "club": ({"goal": "minimize", "bound": "club", "critic": "joint"}, vectors, {}),
    "masked": ({"goal": "minimize"}, vectors, {"mask": torch.arange(ROWS) % 4 > 0}),
    "own step": ({"ramp": 4}, vectors, {"step": 2}),
    "positions": ({"x_kind": "positions", "y_kind": "label", "negatives": 3}, padded_maps_and_labels, {}),
    "maps": ({"x_kind": "map", "y_kind": "label"}, padded_maps_and_labels, {"mask": torch.arange(ROWS) > 2}),
}


def moved(value, device):
    if isinstance(value, tuple):
        return tuple(moved(part, device) for part in value)
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, copy=True).requires_grad_(value.is_floating_point())


def prepared(case):
    options, draw, arguments = CASES[case]
    torch.manual_seed(0)
    return mine.MILoss(3, 3, hidden=(8, 8), **options), draw(), arguments


def trained(device, loss, pairs, arguments):
    """After two steps and an extra one: the bound, x's gradient and the weights."""
    loss, (x, y) = copy.deepcopy(loss).to(device), moved(pairs, device)
    arguments = {name: moved(value, device) for name, value in arguments.items()}
    optimizer = torch.optim.SGD(loss.parameters(), 0.05)
    loss.train_critic(x, y, optimizer, mask=arguments.get("mask"))
    for _ in range(2):
        optimizer.zero_grad()
        loss(x, y, **arguments).backward()
        optimizer.step()
    found = [loss.mi, (x[0] if isinstance(x, tuple) else x).grad, *loss.state_dict().values()]
    assert {tensor.device.type for tensor in found} == {device}
    return [tensor.cpu() for tensor in found]


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_the_cpus(case):
    setup = prepared(case)
    torch.testing.assert_close(trained("cuda", *setup), trained("cpu", *setup), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", ["mine", "joint", "maps", "minimize"])
def test_autocast_stays_close(case, dtype):
    setup = prepared(case)
    with torch.autocast("cuda", dtype):
        narrow = trained("cuda", *setup)
    torch.testing.assert_close(narrow, trained("cpu", *setup), atol=0.03, rtol=0.03)


@pytest.mark.simulated
@pytest.mark.parametrize("case", CASES)
def test_a_step_neither_waits_nor_uploads(case):
    loss, pairs, arguments = prepared(case)
    loss, pairs = loss.cuda(), moved(pairs, "cuda")
    arguments = {name: moved(value, "cuda") for name, value in arguments.items()}
    loss(*pairs, **arguments).backward()
    with counting() as counts:
        loss(*pairs, **arguments).backward()
    assert counts.launches
    assert counts.by_line("sync") + counts.by_line("upload") == {}


def test_reversal_clipping_pooling_and_the_moving_average():
    def gradients(device):
        maps, pooling = moved(torch.linspace(0.1, 2, 48).reshape(4, 3, 4), device), mine.GeM(channels=3).to(device)
        main, capped = mine.MILoss.adaptive_clip(pooling(maps))
        (main.mean() + 50 * mine.EMALogMeanExp().to(device)(mine.reverse_gradient(capped, 0.5))).backward()
        return [tensor.grad.cpu() for tensor in (maps, *pooling.parameters())]

    torch.testing.assert_close(gradients("cuda"), gradients("cpu"))
