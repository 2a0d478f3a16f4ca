"""What the examples share: their command line, their MLflow run and the images."""

import argparse
import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import avg_pool2d

from mine.tracking.commands import dashboard_command
from mine.tracking.tracker import Tracker

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@contextmanager
def example_run(name: str, description: str, params: dict[str, Any]) -> Iterator[tuple[Tracker, int, int]]:
    """A new run in the MLflow experiment "examples", and the seed and the steps from the command line."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=params["steps"])
    options = parser.parse_args()
    folder = Path("outputs", "examples", f"{name}-{datetime.now():%Y%m%d-%H%M%S-%f}")
    tracker = Tracker(folder, "examples", name, params | vars(options))
    try:
        yield tracker, options.seed, options.steps
    except BaseException as error:
        tracker.close("FAILED" if isinstance(error, Exception) else "KILLED", repr(error))
        raise
    tracker.close("FINISHED")
    print(f"Dashboard: {dashboard_command()}")


def log_figure(tracker: Tracker, figure: Figure) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    path = tracker.folder / "plot.png"
    figure.savefig(path, dpi=130)
    tracker.log_artifacts([path])
    print(f"Plot: {path}")


def shuffled_digits() -> tuple[Tensor, Tensor]:
    """scikit-learn's 1,797 digits: images (N, 1, 8, 8) with values from 0 to 1, and labels (N,)."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels))
    return (pixels[order] / 16).float().view(-1, 1, 8, 8), labels[order]


def fashion_mnist(rows: int) -> tuple[Tensor, Tensor]:
    """Images halved to (N, 14, 14), with values from 0 to 1, and labels (N,)."""
    folder = Path(os.environ.get("FASHION_MNIST", FASHION_MNIST))
    if not folder.is_dir():
        sys.exit(f"There is no {folder}. Install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder.")

    def read(name: str, header: int) -> Tensor:
        return torch.tensor(np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header))

    images = read("train-images-idx3-ubyte.gz", 16).view(-1, 28, 28)[:rows] / 255
    return avg_pool2d(images, 2), read("train-labels-idx1-ubyte.gz", 8)[:rows].long()
