"""Removes three nuisances from a Fashion-MNIST classifier's embedding, with MILoss, MMD and a plain adversary.

Each nuisance is fixed for each row and independent of the label. The leak is a fresh `mine.estimate` on new rows.
It is the bias-corrected one, since a bound that reads too low would flatter a penalty.
"""

import argparse
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from example_run import fashion_mnist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot

import mine

FEATURES, STEPS, BATCH, TRAINING_ROWS, NEW_ROWS, SIDE = 16, 1500, 128, 30_000, 5_000, 14


def washed_out(images: Tensor) -> tuple[Tensor, Tensor]:
    site = torch.randint(2, (len(images),))
    return images.where(site.view(-1, 1, 1) == 0, 0.6 * images + 0.2), site


def three_scanners(images: Tensor) -> tuple[Tensor, Tensor]:
    """One is sound, one adds stripes, and one noise."""
    scanner = torch.randint(3, (len(images), 1, 1))
    stripes, noise = 0.3 * (torch.arange(SIDE) % 2), 0.15 * torch.randn_like(images)
    return images + (scanner == 1) * stripes + (scanner == 2) * noise, scanner.flatten()


def side_light(images: Tensor) -> tuple[Tensor, Tensor]:
    strength = torch.rand(len(images), 1, 1)
    return images * (1 - strength / 2) + 0.4 * strength * torch.linspace(0, 1, SIDE), strength.view(-1, 1)


NUISANCES = {nuisance.__name__: nuisance for nuisance in (washed_out, three_scanners, side_light)}


def as_columns(nuisance: Tensor) -> Tensor:
    return nuisance if nuisance.is_floating_point() else one_hot(nuisance).float()


class MMD(nn.Module):
    """Gaussian kernels at three widths. For a number or over two classes it takes the form of HSIC."""

    def forward(self, z: Tensor, nuisance: Tensor) -> Tensor:
        columns, distances = as_columns(nuisance), torch.cdist(z, z).square()
        columns, distances = columns - columns.mean(0), distances / distances.mean().detach()
        kernel = torch.stack([torch.exp(-width * distances) for width in (1, 4, 16)]).sum(0)
        return 10 * (columns * (kernel @ columns)).sum() / columns.square().sum() / len(z)


class Adversary(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, outputs))

    def forward(self, z: Tensor, nuisance: Tensor) -> Tensor:
        guess = self.network(mine.reverse_gradient(z))
        return mse_loss(guess, nuisance) * 12 if nuisance.is_floating_point() else cross_entropy(guess, nuisance)


PENALTIES: dict[str, Callable[[int], nn.Module | None]] = {  # by the number of classes; 1 means a number
    "none": lambda size: None,
    "MILoss": lambda size: mine.MILoss(FEATURES, size, goal="minimize", y_kind="label" if size > 1 else "vector"),
    "MMD": lambda size: MMD(),
    "adversary": Adversary,
}


def run(images: Tensor, labels: Tensor, name: str, method: str, seed: int, noise: float) -> tuple[Any, float]:
    """The leak in nats, and the accuracy."""
    torch.manual_seed(seed)
    images, nuisance = NUISANCES[name](images)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(SIDE**2, 128), nn.ReLU(), nn.Linear(128, FEATURES))
    head, batches = nn.Linear(FEATURES, 10), torch.randint(TRAINING_ROWS, (STEPS, BATCH))
    penalty = PENALTIES[method](as_columns(nuisance).shape[1])
    model = nn.ModuleList([encoder, head, *([] if penalty is None else [penalty])])
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    for rows in batches:
        z = encoder(images[rows]) + noise * torch.randn(BATCH, FEATURES)
        loss = cross_entropy(head(z), labels[rows]) + (0 if penalty is None else penalty(z, nuisance[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        z = encoder(images[TRAINING_ROWS:]) + noise * torch.randn(NEW_ROWS, FEATURES)
        accuracy = (head(z).argmax(1) == labels[TRAINING_ROWS:]).float().mean().item()
    return mine.estimate(z, nuisance[TRAINING_ROWS:], seed=seed, overrides=["preset=fast"]).best_estimate, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--nuisances", nargs="+", choices=NUISANCES, default=list(NUISANCES))
    parser.add_argument("--methods", nargs="+", choices=PENALTIES, default=list(PENALTIES))
    parser.add_argument("--noise", type=float, default=0.3, help="added to the embedding, in training and afterwards")
    options = parser.parse_args()
    images, labels = fashion_mnist(TRAINING_ROWS + NEW_ROWS)
    for seed, name, method in product(options.seeds, options.nuisances, options.methods):
        leak, accuracy = run(images, labels, name, method, seed, options.noise)
        print(f"seed {seed}  {name:15} {method:10} leak {leak:z6.3f}  accuracy {accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
