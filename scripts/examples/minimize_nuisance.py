"""Removes a planted nuisance from a digit classifier's embedding, and checks with a fresh estimate.

Half of the images come from a faulty scanner that adds stripes. The same classifier is trained three
times: with no penalty, against a trained critic, and against the default one, which is solved in closed form.
The judge is `mine.estimate` on new rows, never the training critic.
"""

from typing import Any

import torch
from example_run import example_run, log_figure, shuffled_digits
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import mine
from mine.tracking.tracker import Tracker

FEATURES, STEPS, BATCH, TRAINING_ROWS = 16, 800, 128, 1000
# MI ignores scale: in a noiseless embedding, the faintest trace of the scanner is a whole leak.
# The noise is part of the embedding in all three runs, in training and afterwards.
EMBEDDING_NOISE = 0.2
RUNS = {"no_penalty": (0.0, "auto"), "trained_critic": (3.0, "separable"), "closed_form": (1.0, "auto")}  # weight


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, FEATURES))
        self.head = nn.Linear(FEATURES, 10)

    def embed(self, pixels: Tensor) -> Tensor:
        return self.encoder(pixels) + EMBEDDING_NOISE * torch.randn(len(pixels), FEATURES)


def scan(images: Tensor) -> tuple[Tensor, Tensor]:
    """Pixels (N, 64) and the scanner, 0 or 1, drawn anew each time, so that it has no chance link to any image."""
    scanner = torch.randint(2, (len(images),))
    stripes = torch.arange(8).unsqueeze(1) % 2
    return (images + scanner.view(-1, 1, 1, 1) * stripes).flatten(1), scanner


def train(images: Tensor, labels: Tensor, name: str, steps: int, tracker: Tracker) -> tuple[Classifier, float]:
    """The model, and what its critic made of the last 50 batches."""
    weight, critic = RUNS[name]
    model = Classifier()
    options: dict[str, Any] = {"weight": weight, "critic": critic, "ramp": steps / 5, "hidden": (32, 8)}
    penalty = mine.MILoss(FEATURES, 2, goal="minimize", y_kind="label", **options)
    groups = [{"params": model.parameters(), "lr": 3e-3}, {"params": penalty.parameters(), "lr": 1e-2}]
    optimizer = torch.optim.AdamW(groups, betas=(0.5, 0.999), fused=True)  # momentum makes two rivals circle
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    readings = []
    for step in range(steps):
        rows = torch.randperm(TRAINING_ROWS)[:BATCH]
        pixels, scanner = scan(images[rows])
        embedding = model.embed(pixels)
        loss = cross_entropy(model.head(embedding), labels[rows]) + penalty(embedding, scanner)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        readings.append(penalty.mi)
        if step % 20 == 0:
            tracker.log_metrics({f"{name}/bound": penalty.mi.item()}, step)
    return model, torch.stack(readings[-50:]).mean().item()


@torch.no_grad()
def judge(model: Classifier, images: Tensor, labels: Tensor, seed: int) -> dict[str, float]:
    pixels, scanner = scan(images)
    embedding = model.embed(pixels)
    accuracy = (model.head(embedding).argmax(1) == labels).float().mean().item()
    return {"accuracy": accuracy, "leak": mine.estimate(embedding, scanner, seed=seed).best_estimate}


def plot(outcomes: dict[str, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    leak, accuracy = figure.subplots(1, 2, width_ratios=(3, 2))
    names, places = [name.replace("_", " ") for name in outcomes], torch.arange(len(outcomes))
    for offset, key, label in [(-0.2, "critic", "training critic"), (0.2, "leak", "fresh estimate, new rows")]:
        values = [outcome[key] for outcome in outcomes.values()]
        bars = leak.bar(places + offset, [max(value, -0.15) for value in values], 0.4, label=label)
        leak.bar_label(bars, [f"{value:z.2f}" + " (off scale)" * (value < -0.15) for value in values])
    leak.axhline(0, color="black", linewidth=0.8)
    leak.set(
        title="What the embedding tells of the scanner", ylabel="nats", xticks=places, xticklabels=names, ymargin=0.1
    )
    figure.legend(frameon=False, loc="outside lower left", ncols=2)
    bars = accuracy.bar(names, [100 * outcome["accuracy"] for outcome in outcomes.values()], color="grey")
    accuracy.bar_label(bars, fmt="%.1f")
    accuracy.set(title="Digit accuracy on new rows", ylabel="%", ylim=(0, 105))
    return figure


def main() -> None:
    params = {"features": FEATURES, "steps": STEPS, "batch": BATCH, "embedding_noise": EMBEDDING_NOISE}
    with example_run("minimize-nuisance", __doc__, params) as (tracker, seed, steps):
        outcomes = {}
        print(f"{'':16}{'training critic':>16}{'fresh estimate':>16}{'accuracy':>10}")
        for name in RUNS:
            torch.manual_seed(seed)  # the same rows, first weights and batches each time
            images, labels = shuffled_digits()
            model, reading = train(images, labels, name, steps, tracker)
            outcome = outcomes[name] = judge(model, images[TRAINING_ROWS:], labels[TRAINING_ROWS:], seed)
            outcome["critic"] = reading
            tracker.log_metrics({f"{name}/{key}": value for key, value in outcome.items()}, steps)
            print(f"{name:16}{reading:z16.3f}{outcome['leak']:z16.3f}{outcome['accuracy']:10.1%}", flush=True)
        log_figure(tracker, plot(outcomes))


if __name__ == "__main__":
    main()
