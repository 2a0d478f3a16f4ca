"""Run as two ranks by test_distributed.py: faults on rank 1 alone. Each rank reports what it saw."""

import sys

import torch
from lightning.pytorch.strategies import DDPStrategy

from mine import EMALogMeanExp, GradientHealth, GradientHealthError, watch_gradients
from mine.health import guard
from tests.health.helpers import Net, batches, fit, fused
from tests.ranks import be_a_rank


def train(data, finish=None, **options):
    """The moving average pools the ranks, so a replay that is not in step on all of them would hang."""
    model = Net(lambda net, h: h + 0.1 * net.average(h), finish, fused, average=EMALogMeanExp())
    health = GradientHealth(dump_dir=sys.argv[1])
    try:
        outcome = fit(model, data, health, strategy=DDPStrategy(process_group_backend="gloo"), devices=2, **options)
    except GradientHealthError as error:
        outcome = {"code": error.code, "message": error.message}
    return outcome | {"weights": torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()}


def plain_loop(data):
    model = torch.nn.parallel.DistributedDataParallel(Net())
    optimizer = model.module.configure_optimizers()
    with watch_gradients(model, optimizer) as health:
        for batch in data:
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
    return health.summary() | {"weights": torch.cat([weight.flatten() for weight in model.parameters()]).tolist()}


def scenarios(rank):
    good = batches(14, seed=rank)

    def infinite_loss(net, loss):
        return loss + (torch.inf if (rank, net.index) == (1, 3) else 0)

    def nan_gradient(net, loss):
        return loss + ((loss - loss).sqrt() if (rank, net.index) == (1, 3) else 0)

    yield "plain loop", plain_loop(batches(14, bad=[3] if rank else [], seed=rank))
    yield "healthy", train(batches(50, seed=rank))
    yield "left out", train(good[:3] + good[4:])
    yield "bad batch", train(batches(14, bad=[3] if rank else [], seed=rank))
    yield "infinite loss", train(good, infinite_loss)
    yield "nan gradient", train(good, nan_gradient)
    yield "fp16", train(good, infinite_loss, precision="fp16")
    guard.reading_is_free = lambda device: False
    yield "no read-back", train(batches(14, bad=[3] if rank else [], seed=rank))
    yield "run", train(batches(50, seed=rank), lambda net, loss: (-loss).log() if rank else loss)


if __name__ == "__main__":
    be_a_rank(lambda rank: dict(scenarios(rank)))
