import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mine import InputError
from mine.nn.bounds import BOUNDS, Scores, make_bound
from mine.nn.critics import shifted_rows

each_bound = pytest.mark.parametrize("name", BOUNDS)
COUNTS = torch.tensor([[6, 1, 2], [1, 3, 1], [1, 1, 8]])  # a joint distribution with unequal margins


def all_pairs(matrix):
    return Scores(matrix.diagonal(dim1=-2, dim2=-1), matrix, ~torch.eye(matrix.shape[-1], dtype=torch.bool))


def shifts(matrix, count):
    scores = matrix.gather(1, shifted_rows(len(matrix), count, matrix.device))
    return Scores(scores[:, 0], scores[:, 1:])


def textbook(name, matrix):
    """The surrogate and the value, straight from the formulae."""
    rows = len(matrix)
    p, q = matrix.diagonal(), matrix[~torch.eye(rows, dtype=torch.bool)]
    dv = p.mean() - q.exp().mean().log()
    nwj = p.mean() - (q - 1).exp().mean()
    js = p.sigmoid().log().mean() + (-q).sigmoid().log().mean()
    nce = (2 * p - matrix.logsumexp(0) - matrix.logsumexp(1)).mean() / 2 + math.log(rows)
    return {
        "mine": (dv, dv),
        "dv": (dv, dv),
        "nwj": (nwj, nwj),
        "infonce": (nce, nce),
        "js": (js, dv),
        "smile": (js, p.mean() - q.exp().clamp(math.exp(-5), math.exp(5)).mean().log()),
    }[name]


@each_bound
@given(rows=st.integers(2, 9), spread=st.floats(0.01, 6), seed=st.integers(0, 99))
def test_values_and_gradients_match_float64_formulae(name, rows, spread, seed):
    matrix = (torch.randn(rows, rows, generator=torch.Generator().manual_seed(seed)) * spread).requires_grad_()
    surrogate, value = textbook(name, matrix.double())
    expected = surrogate.float(), value.float(), *torch.autograd.grad(surrogate, matrix)
    for scores in (all_pairs(matrix), shifts(matrix, rows - 1)):
        objective = make_bound(name)(scores)
        assert not objective.value.requires_grad
        assert_close((*objective, *torch.autograd.grad(objective.surrogate, matrix)), expected, rtol=1e-4, atol=1e-5)


def log_ratio_and_mi():
    joint = COUNTS.double() / COUNTS.sum()
    log_ratio = (joint / joint.sum(0) / joint.sum(1, keepdim=True)).log()
    return log_ratio, (joint * log_ratio).sum()


@pytest.mark.parametrize("name", [name for name in BOUNDS if name != "infonce"])
def test_the_optimum_is_the_log_density_ratio_and_its_value_the_mi(name):
    # These rows follow the joint distribution exactly, and all their pairs the product of its margins.
    cells = torch.arange(9).repeat_interleave(COUNTS.flatten())
    x, y = cells // 3, cells % 3
    bound = make_bound(name, **({"alpha": 1.0} if name == "mine" else {}))
    table = ascend(lambda table: bound(Scores(table[x, y], table[x][:, y])).surrogate)
    log_ratio, mi = log_ratio_and_mi()
    assert (table - log_ratio).std() < 1e-3
    assert bound(Scores(table[x, y], table[x][:, y])).value.item() == pytest.approx(mi.item(), abs=1e-3)


@pytest.mark.parametrize("layout", ["all pairs", "shifts"])
def test_the_optimum_of_infonce_leaves_no_function_of_one_side_free(layout):
    # Every batch of three rows, weighted by its probability, as one copy each.
    cells = torch.cartesian_prod(*[torch.arange(9)] * 3)
    chance = (COUNTS.flatten().double() / COUNTS.sum())[cells].prod(1)
    x, y, bound = cells // 3, cells % 3, make_bound("infonce", len(cells))

    def expected_bound(table):
        if layout == "shifts":
            return bound(Scores(table[x, y], table[x, y.roll(-1, 1)].unsqueeze(-1))).surrogate @ chance
        return bound(all_pairs(table[x[:, :, None], y[:, None]])).surrogate @ chance

    assert (ascend(expected_bound) - log_ratio_and_mi()[0]).std() < 1e-3


def ascend(objective):
    table = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([table], max_iter=200, tolerance_change=1e-12, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = -objective(table)
        loss.backward()
        return loss

    optimizer.step(closure)
    return table.detach()


@each_bound
def test_copies_are_independent(name):
    matrices = torch.randn(3, 5, 5)
    together = make_bound(name, copies=3)(all_pairs(matrices))
    for index, matrix in enumerate(matrices):
        assert_close([part[index] for part in together], list(make_bound(name)(all_pairs(matrix))))


@each_bound
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_scores_are_reduced_in_fp32(name, dtype):
    matrix = (torch.randn(8, 8) + 12).to(dtype)
    with torch.autocast("cpu", dtype):
        objective = make_bound(name)(all_pairs(matrix))
    assert_close(objective, make_bound(name)(all_pairs(matrix.float())), rtol=0, atol=0)


def test_true_pairs_far_above_the_rest_do_not_drown_the_partition_sum():
    assert make_bound("mine")(all_pairs(torch.eye(6) * 500)).value.item() == pytest.approx(500)
    assert make_bound("infonce")(all_pairs(torch.eye(6) * 500)).value.item() == pytest.approx(math.log(6))


def test_bad_input():
    with pytest.raises(InputError, match="mine, dv, nwj"):
        make_bound("club")
    with pytest.raises(InputError, match="clip"):
        make_bound("smile", clip=0)
