import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mine import MILoss
from mine.nn.bounds import BOUNDS
from tests.nn.helpers import gradients


class Model(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.encoder = nn.Conv1d(2, 3, 1)
        options = {"x_kind": "map", **options}
        self.loss_fn = MILoss(3, 4, goal="minimize", y_kind="label", ramp=3, hidden=(8, 4), **options)

    def forward(self, x, labels, mask, step):
        for_main, for_mi = self.loss_fn.adaptive_clip(self.encoder(x))
        return 1e-3 * for_main.square().mean() + self.loss_fn(for_mi, labels, mask, step)


def assert_compiled_equals_eager(eager, backend, batches):
    torch.compiler.reset()
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for rows, masked, step in batches:
        batch = torch.randn(rows, 2, 5), torch.randint(4, (rows,)), torch.rand(rows) < 0.7 if masked else None, step
        losses = eager(*batch), compiled(*batch)
        sum(losses).backward()
        assert_close(*losses)
        assert_close(model.loss_fn.mi, eager.loss_fn.mi)
        assert_close(gradients(model), gradients(eager))
        assert_close(model.state_dict(), eager.state_dict())


def test_one_graph_serves_every_step():
    with torch._dynamo.config.patch(error_on_recompile=True):
        # This backend splits forward from backward as the default one does, but generates no kernels.
        assert_compiled_equals_eager(Model(), "aot_eager_decomp_partition", [(12, True, None)] * 5)


@pytest.mark.parametrize("bound", [bound for bound in BOUNDS if bound != "mine"])
def test_no_bound_breaks_the_graph(bound):
    assert_compiled_equals_eager(Model(bound=bound, critic="joint", negatives=2), "eager", [(12, False, None)] * 2)


def test_positions_do_not_break_the_graph():
    assert_compiled_equals_eager(Model(x_kind="positions"), "eager", [(12, True, None)] * 2)


def test_changing_steps_and_batch_sizes_do_not_compile_without_end():
    batches = [(8 + step, False, step) for step in range(12)] + [(1, False, 12)]
    assert_compiled_equals_eager(Model(), "eager", batches)


@pytest.mark.slow
def test_generated_kernels_agree_with_eager():
    assert_compiled_equals_eager(Model(), "inductor", [(12, True, None)] * 4)
