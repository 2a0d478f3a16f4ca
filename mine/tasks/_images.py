"""An image task with known mutual information."""

import numpy as np

from mine.tasks._entropy import noisy_label_mi
from mine.tasks._task import Sample, Task

STEPS = {"across": (0, 1), "down": (1, 0), "falling": (1, 1), "rising": (-1, 1)}  # (row, column)


def strokes(size: int = 16, reach: int = 2, replaced: float = 0.2) -> Task:
    """A short stroke at a random place on noise, against a label for its direction that is sometimes redrawn.

    The noise is always darker than the stroke, so the image fixes the direction and only the label loses information.
    """

    def draw(rng: np.random.Generator, rows: int) -> Sample:
        direction, other = rng.integers(len(STEPS), size=(2, rows))
        centre = rng.integers(reach, size - reach, size=(rows, 2, 1))
        pixels = centre + np.array(list(STEPS.values()))[direction, :, None] * np.arange(-reach, reach + 1)
        images = rng.random((rows, 1, size, size), dtype=np.float32) * 0.45
        images[np.arange(rows)[:, None], 0, pixels[:, 0], pixels[:, 1]] += 0.55
        return images, np.array(list(STEPS))[np.where(rng.random(rows) < replaced, other, direction)]

    return Task("image-strokes", draw, lambda: noisy_label_mi(len(STEPS), replaced))


TASKS = [strokes()]
