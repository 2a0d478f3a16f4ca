"""Keeps a GAN from dropping modes, by maximising the MI between the generator's noise and its samples.

The data are 25 Gaussians on a grid (Belghazi et al., 2018, section 5.1). The same GAN is trained with and without
the MI term. A mode is found if 20 of 10,000 samples lie within three standard deviations of it.
"""

from typing import Any

import torch
from example_run import example_run, log_figure
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import softplus

import mine

NOISE, STEPS, BATCH, SPREAD = 2, 3000, 128, 0.05
CENTRES = torch.cartesian_prod(*[torch.linspace(-4, 4, 5)] * 2)
RUNS: dict[str, dict[str, Any] | None] = {
    "no_mi": None,
    "plain_call": {},
    "recipe": {"bound": "infonce", "weight": 0.3, "hidden": (32, 16)},
}


def network(inputs: int, width: int, outputs: int, norm: type[nn.Module] = nn.Identity) -> nn.Sequential:
    hidden = [layer for size in (inputs, width, width) for layer in (nn.Linear(size, width), norm(width), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def train(options: dict[str, Any] | None, steps: int) -> Tensor:
    """10,000 samples of the trained generator. `options` are those of its MI term, if it has one."""
    generator, discriminator = network(NOISE, 64, 2, nn.BatchNorm1d), network(2, 128, 1)
    nn.init.uniform_(discriminator.get_parameter("0.bias"), -3, 3)  # its first kinks span the grid
    loss_fn = None if options is None else mine.MILoss(2, NOISE, **options)
    trained = nn.ModuleList([generator] if loss_fn is None else [generator, loss_fn])
    rates = {discriminator: 4e-3, trained: 1e-3}
    optimizers = [torch.optim.Adam(part.parameters(), rate, (0.5, 0.99), fused=True) for part, rate in rates.items()]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps) for optimizer in optimizers]

    def descend(player: int, loss: Tensor) -> None:
        optimizers[player].zero_grad()
        loss.backward()
        optimizers[player].step()
        schedules[player].step()

    for _ in range(steps):
        noise = torch.randn(BATCH, NOISE)
        real, fake = CENTRES[torch.randint(25, (BATCH,))] + SPREAD * torch.randn(BATCH, 2), generator(noise)
        for_real, for_fake = discriminator(torch.cat([real, fake.detach()])).chunk(2)
        descend(0, softplus(-for_real).mean() + softplus(for_fake).mean())
        descend(1, softplus(-discriminator(fake)).mean() + (0 if loss_fn is None else loss_fn(fake, noise)))
    with torch.no_grad():
        return generator(torch.randn(10_000, NOISE))


def judge(samples: Tensor) -> dict[str, float]:
    near = torch.cdist(samples, CENTRES) < 3 * SPREAD
    return {"modes": (near.sum(0) >= 20).sum().item(), "on_a_mode": near.any(1).float().mean().item()}


def main() -> None:
    with example_run("gan-modes", __doc__, {"steps": STEPS, "batch": BATCH}) as (tracker, seed, steps):
        figure = Figure(figsize=(10, 3.6), layout="constrained")
        for axes, (name, options) in zip(figure.subplots(1, len(RUNS)), RUNS.items(), strict=True):
            torch.manual_seed(seed)
            outcome = judge(samples := train(options, steps))
            tracker.log_metrics({f"{name}/{key}": value for key, value in outcome.items()}, steps)
            print(f"{name:12}{outcome['modes']:3} modes, {outcome['on_a_mode']:.0%} of the samples on one", flush=True)
            axes.scatter(*CENTRES.T, s=90, facecolors="none", edgecolors="grey")
            axes.scatter(*samples[:3000].T, s=2, alpha=0.3)
            axes.set(title=f"{name.replace('_', ' ')}: {outcome['modes']} modes", xlim=(-6, 6), ylim=(-6, 6), aspect=1)
        log_figure(tracker, figure)


if __name__ == "__main__":
    main()
