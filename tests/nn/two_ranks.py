"""Run as two ranks by test_two_ranks.py, which builds the same cases in one process."""

import math

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mine import EMALogMeanExp, MILoss
from mine.nn.bounds import BOUNDS, Scores, make_bound
from mine.nn.critics import SeparableCritic
from mine.nn.layers import MLP
from tests.nn.helpers import gaussian_pairs, gradients, weights
from tests.ranks import be_a_rank

# How many of its six rows each rank has labelled, step by step.
LABELLED = [(6, 6), (5, 2), (0, 4), (1, 0), (3, 6)]


def rows_of(rank, step):
    x, y = gaussian_pairs(6, 3, seed=2 * step + rank)
    return x * (1 + 2 * rank), y, torch.arange(6) < LABELLED[step][rank]


class Folds(nn.Module):
    """Two copies of a critic, as the estimator trains them."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.critic, self.bound = SeparableCritic(MLP(3, [8], 4, 2), MLP(3, [8], 4, 2)), make_bound("mine", 2)

    def forward(self, ranks, step):
        each = [self.critic(*(side.expand(2, -1, -1) for side in rows_of(rank, step)[:2])) for rank in ranks]
        positive, negative, keep = ([scores[field] for scores in each] for field in range(3))
        objective = self.bound(Scores(torch.cat(positive, 1), torch.cat(negative, 1), torch.cat(keep)))
        self.mi = objective.value
        return -objective.surrogate.sum()


class Penalised(nn.Module):
    def __init__(self, bound):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Linear(3, 3)
        self.loss_fn = MILoss(3, 3, bound, "minimize", critic="separable", hidden=(8, 4))

    def forward(self, ranks, step):
        x, y, mask = (torch.cat(parts) for parts in zip(*(rows_of(rank, step) for rank in ranks), strict=True))
        loss = self.loss_fn(self.encoder(x), y, mask)
        self.mi = self.loss_fn.mi
        return loss


def history(model, call):
    steps = []
    for step in range(len(LABELLED)):
        model.zero_grad()
        call(step).backward()
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        steps.append({"mi": model.mi, "gradient": gradients(model), **buffers})
    return steps


def under_ddp(model, rank, compiled=False):
    wrapped = DistributedDataParallel(model)
    if compiled:
        model.loss_fn.compile(fullgraph=True, backend="aot_eager_decomp_partition")
    return history(model, lambda step: wrapped([rank], step))


def after_extra_steps(rank):
    loss_fn = Penalised("mine").loss_fn
    x, y, mask = rows_of(rank, 1)
    loss_fn.train_critic(x, y, torch.optim.SGD(loss_fn.parameters(), lr=0.1), mask=mask)
    return weights(loss_fn)


def averages(rank):
    shared, own = EMALogMeanExp(), EMALogMeanExp(synchronize=False)
    shared(torch.tensor([[5.0], [math.inf]][rank]))
    for ema in (shared, own):
        ema(torch.tensor([[100.0], [101.0, 102.0]][rank]))
    if rank == 0:  # would wait for ever if eval mode communicated
        shared.eval()(torch.zeros(3))
    return {"shared": shared.log_average, "own": own.log_average}


def cases(rank):
    outcomes = {bound: under_ddp(Penalised(bound), rank) for bound in BOUNDS}
    outcomes["compiled"] = under_ddp(Penalised("mine"), rank, compiled=True)
    outcomes["folds"] = under_ddp(Folds(), rank)
    outcomes["extra steps"] = after_extra_steps(rank)
    outcomes["averages"] = averages(rank)
    return outcomes


if __name__ == "__main__":
    be_a_rank(cases)
