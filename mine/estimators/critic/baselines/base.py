"""What a baseline is."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mine.data.variables import Variable


class Baseline(Protocol):
    name: ClassVar[str]

    def score_all(self, x: Variable, y: Variable, rows: np.ndarray, device: torch.device) -> Tensor:
        """(n, n), in nats: the x of each of these rows against the y of each."""


class Candidate(NamedTuple):
    """One baseline, whose hyperparameters validation rows have chosen."""

    trained: Baseline  # on the training rows, for the validation rows to judge
    refit: Callable[[], Baseline]  # on both, to score the test rows. Only one that gets a weight is worth it
