"""Run as two ranks by test_distributed.py: faults on rank 1 alone. Each rank writes what it saw."""

import json
import os
import sys
from pathlib import Path

import torch
from lightning.pytorch.strategies import DDPStrategy

from mine import EMALogMeanExp, GradientHealth, GradientHealthError
from mine.health import guard
from tests.health.helpers import Net, batches, fit, fused

RANK = int(os.environ["RANK"])


def train(data, finish=None, **options):
    """The moving average pools the ranks, so a replay that is not in step on all of them would hang."""
    model = Net(lambda net, h: h + 0.1 * net.average(h), finish, fused, average=EMALogMeanExp())
    health = GradientHealth(dump_dir=sys.argv[1])
    try:
        outcome = fit(model, data, health, strategy=DDPStrategy(process_group_backend="gloo"), devices=2, **options)
    except GradientHealthError as error:
        outcome = {"code": error.code, "message": error.message}
    return outcome | {"weights": torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()}


def scenarios():
    good = batches(14, seed=RANK)

    def infinite_loss(net, loss):
        return loss + (torch.inf if (RANK, net.index) == (1, 3) else 0)

    def nan_gradient(net, loss):
        return loss + ((loss - loss).sqrt() if (RANK, net.index) == (1, 3) else 0)

    yield "healthy", train(batches(50, seed=RANK))
    yield "left out", train(good[:3] + good[4:])
    yield "bad batch", train(batches(14, bad=[3] if RANK else [], seed=RANK))
    yield "infinite loss", train(good, infinite_loss)
    yield "nan gradient", train(good, nan_gradient)
    yield "fp16", train(good, infinite_loss, precision="fp16")
    guard.reading_is_free = lambda device: False
    yield "no read-back", train(batches(14, bad=[3] if RANK else [], seed=RANK))
    yield "run", train(batches(50, seed=RANK), lambda net, loss: (-loss).log() if RANK else loss)


if __name__ == "__main__":
    Path(sys.argv[1], f"rank{RANK}.json").write_text(json.dumps(dict(scenarios())))
