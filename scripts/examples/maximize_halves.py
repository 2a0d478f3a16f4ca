"""Learns features without labels, by maximising the MI between the left and right halves of digit images.

What two halves share is mostly which digit they show. A linear probe, fitted on 100 labels and scored
on images that the encoders never saw, measures how much of that the features hold.
"""

import torch
from example_run import example_run, log_figure, shuffled_digits
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

import mine
from mine.nn.encoders import ImageEncoder
from mine.tracking.tracker import Tracker

FEATURES, STEPS, BATCH, TRAINING_ROWS, PROBE_LABELS = 8, 500, 128, 1200, 100
PIXEL_NOISE = 0.5  # without it, the encoders match halves by stray pixels and not by shape


class Halves(nn.Module):
    """One GeM encoder for each half."""

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right = (ImageEncoder(1, FEATURES, widths=(16, 32, 32)) for _ in range(2))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        left, right = images.chunk(2, dim=-1)
        return self.left(left), self.right(right)


@torch.no_grad()
def probe_accuracy(model: Halves, images: Tensor, labels: Tensor) -> float:
    features = torch.cat(model(images), dim=1).numpy()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    probe.fit(features[:PROBE_LABELS], labels[:PROBE_LABELS])
    return probe.score(features[TRAINING_ROWS:], labels[TRAINING_ROWS:])


def train(images: Tensor, labels: Tensor, steps: int, tracker: Tracker) -> dict[int, dict[str, float]]:
    """Returns the metrics by step. The labels reach only the probe."""
    model, loss_fn = Halves(), mine.MILoss(FEATURES, FEATURES, goal="maximize", hidden=(16,))
    optimizer = torch.optim.AdamW(mine.parameter_groups(nn.ModuleList([model, loss_fn]), lr=3e-3, weight_decay=0.01))
    history = {}
    for step in range(steps + 1):
        batch = images[torch.randperm(TRAINING_ROWS)[:BATCH]]
        loss = loss_fn(*model(batch + PIXEL_NOISE * torch.randn_like(batch)))
        if step % 25 == 0 or step == steps:
            history[step] = {
                "bound/training": loss_fn.mi.item(),
                "probe/accuracy": probe_accuracy(model, images, labels),
                "gem/p_left": model.left.pooling.p.item(),
                "gem/p_right": model.right.pooling.p.item(),
            }
            tracker.log_metrics(history[step], step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return history


def plot(history: dict[int, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    bound, probe = figure.subplots(1, 2)
    bound.plot(list(history), [metrics["bound/training"] for metrics in history.values()])
    bound.set(title="MI between the halves' features", xlabel="step", ylabel="bound on the batch, nats")
    probe.plot(list(history), [100 * metrics["probe/accuracy"] for metrics in history.values()], label="trained")
    probe.axhline(100 * history[0]["probe/accuracy"], color="grey", linestyle="--", label="untrained")
    probe.set(title=f"Linear probe on {PROBE_LABELS} labels", xlabel="step", ylabel="held-out accuracy, %")
    probe.legend(frameon=False, loc="center right")
    return figure


def main() -> None:
    params = {"features": FEATURES, "steps": STEPS, "batch": BATCH, "probe_labels": PROBE_LABELS}
    with example_run("maximize-halves", __doc__, params) as (tracker, seed, steps):
        torch.manual_seed(seed)
        images, labels = shuffled_digits()
        history = train((images - images.mean()) / images.std(), labels, steps, tracker)
        before, after = (history[step]["probe/accuracy"] for step in (0, steps))
        print(f"Linear probe: {before:.1%} on the untrained encoders, {after:.1%} on the trained ones.")
        log_figure(tracker, plot(history))


if __name__ == "__main__":
    main()
