"""Learns Fashion-MNIST features without labels, by local Deep InfoMax (Hjelm et al., 2019).

Each position of a feature map must tell which image's global features it belongs to. The two come from
different random views, so that brightness and stray pixels do not give it away. A linear probe on the global features
compares `x_kind="positions"` with the untrained encoder, and with InfoNCE written in plain torch.
"""

import torch
from example_run import example_run, fashion_mnist, log_figure
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import mine

CHANNELS, FEATURES, STEPS, BATCH, TRAINING_ROWS, PROBE_LABELS, NEW_ROWS = 32, 32, 1000, 64, 30_000, 2000, 10_000
METHODS = ("untrained", "MILoss", "plain_infonce")


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Conv2d(1, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, CHANNELS, 3), nn.ReLU())
        self.whole = nn.Sequential(nn.Flatten(), nn.Linear(16 * CHANNELS, 128), nn.ReLU(), nn.Linear(128, FEATURES))

    def forward(self, images: Tensor) -> Tensor:
        """Global features (B, FEATURES), from maps (B, CHANNELS, 4, 4)."""
        return self.whole(self.local(images))


class PlainInfoNCE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Linear(CHANNELS, 64), nn.ReLU(), nn.Linear(64, FEATURES))

    def forward(self, maps: Tensor, features: Tensor) -> Tensor:
        scores = self.local(maps.flatten(2).mT) @ features.T  # (B, positions, B)
        return cross_entropy(scores.mT, torch.arange(len(maps))[:, None].expand(scores.shape[:2]))


def view(images: Tensor) -> Tensor:
    brightened = (images * (0.4 + 1.2 * torch.rand(len(images), 1, 1, 1))).clamp(max=1)
    return brightened.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3)) + 0.1 * torch.randn_like(images)


def train(images: Tensor, method: str, steps: int) -> Encoder:
    encoder, batches = Encoder(), torch.randint(len(images), (0 if method == "untrained" else steps, BATCH))
    loss_fn = mine.MILoss(CHANNELS, FEATURES, "infonce", x_kind="positions") if method == "MILoss" else PlainInfoNCE()
    optimizer = torch.optim.Adam([*encoder.parameters(), *loss_fn.parameters()], lr=2e-3, fused=True)
    for rows in batches:
        optimizer.zero_grad()
        loss_fn(encoder.local(view(images[rows])), encoder(view(images[rows]))).backward()
        optimizer.step()
    return encoder


@torch.no_grad()
def probe_accuracy(encoder: Encoder, images: Tensor, labels: Tensor) -> float:
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    probe.fit(encoder(images[:PROBE_LABELS]), labels[:PROBE_LABELS])
    return probe.score(encoder(images[TRAINING_ROWS:]), labels[TRAINING_ROWS:])


def main() -> None:
    with example_run("local-infomax", __doc__, {"features": FEATURES, "steps": STEPS}) as (tracker, seed, steps):
        images, labels = fashion_mnist(TRAINING_ROWS + NEW_ROWS)
        images, accuracies = images.unsqueeze(1), {}
        for method in METHODS:
            torch.manual_seed(seed)
            accuracies[method] = probe_accuracy(train(images[:TRAINING_ROWS], method, steps), images, labels)
            tracker.log_metrics({f"{method}/accuracy": accuracies[method]}, steps)
            print(f"{method:15}{accuracies[method]:.1%}", flush=True)
        axes = (figure := Figure(figsize=(5.5, 3.6), layout="constrained")).subplots()
        bars = axes.bar([name.replace("_", " ") for name in METHODS], [100 * each for each in accuracies.values()])
        axes.bar_label(bars, fmt="%.1f")
        axes.set(title=f"Linear probe on {PROBE_LABELS:,} labels", ylabel="held-out accuracy, %", ylim=(0, 100))
        log_figure(tracker, figure)


if __name__ == "__main__":
    main()
