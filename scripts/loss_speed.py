"""Times MILoss beside torch-mist's MINE loss: forward and backward at batch 256, on one thread.

Both have critics of the same size, as many negatives, and inputs that need gradients. Exits 1 if MILoss is slower
in any row.

    pip install --no-deps --target .venv/peers torch-mist==0.2.17 pyro-ppl pyro-api opt_einsum mpld3
    python scripts/loss_speed.py
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import mine

BATCH, FEATURES = 256, 32
HIDDEN = {"joint": [64, 32], "separable": [64, 64, 32]}
CASES = [("joint", 1), ("joint", 16), ("joint", 255), ("separable", 1), ("separable", 16), ("separable", 255)]
SECONDS_A_ROUND = 0.03


def peer_loss(critic: str, negatives: int) -> Any:
    from torch_mist.estimators import mine as peer

    # Its fast path for all pairs is chosen by a count below zero.
    count = -1 if negatives == BATCH - 1 else negatives
    return peer(FEATURES, FEATURES, HIDDEN[critic], critic_type=critic, neg_samples=count)


def make_step(module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], None]:
    xs = torch.randn(8, BATCH, FEATURES)  # several, because torch-mist caches the scores of a repeated batch
    batches = itertools.cycle(zip(xs, xs + torch.randn_like(xs), strict=True))

    def step() -> None:
        x, y = next(batches)
        module.zero_grad()
        loss(x.detach().requires_grad_(), y.detach().requires_grad_()).backward()

    return step


def milliseconds(step: Callable[[], None]) -> float:
    """CPU time a step, so that other work on the machine counts little."""
    start, steps = time.process_time(), 0
    while (elapsed := time.process_time() - start) < SECONDS_A_ROUND:
        step()
        steps += 1
    return 1000 * elapsed / steps


def compare(critic: Any, negatives: int, rounds: int) -> tuple[int, float, float]:
    """The critics' size, and the median times of ours and the peer's over alternating rounds."""
    ours = mine.MILoss(FEATURES, FEATURES, critic=critic, hidden=HIDDEN[critic], negatives=negatives)
    theirs = peer_loss(critic, negatives)
    sizes = {sum(weight.numel() for weight in module.parameters()) for module in (ours, theirs)}
    if len(sizes) > 1:
        sys.exit(f"The {critic} critics differ in size, {sorted(sizes)}, so their times do not compare.")
    steps = make_step(ours, ours), make_step(theirs, theirs.loss)
    times = [[milliseconds(step) for step in steps] for _ in range(rounds + 1)][1:]  # the first warms up
    our_time, their_time = (statistics.median(column) for column in zip(*times, strict=True))
    return sizes.pop(), our_time, their_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[1] / ".venv/peers")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    if not (options.peers / "torch_mist").is_dir():
        parser.error(f"torch-mist is not in {options.peers}. --help shows how to install it.")
    sys.path.append(str(options.peers))
    torch.set_num_threads(1)
    torch.manual_seed(0)

    print("| Critic | Weights | Negatives a row | MILoss, ms | torch-mist, ms | Speed-up |\n" + "| --- " * 6 + "|")
    slower = False
    for critic, negatives in CASES:
        size, ours, theirs = compare(critic, negatives, options.rounds)
        print(f"| {critic} | {size:,} | {negatives} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}× |", flush=True)
        slower |= ours > theirs
    sys.exit(int(slower))


if __name__ == "__main__":
    main()
