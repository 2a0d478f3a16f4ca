"""Any variable as a vector of bounded length, and its principal components."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mine.data.variables import Images, Sequences, Table, Variable, store_of
from mine.estimators.critic.preprocessing.columns import Cells, indicators

MAX_FLAT_VALUES = 4096  # larger images are averaged down to this, and longer sequences only averaged
MANY_CHANNELS = 8  # so many may be a transformer's tokens, whose features were taken for the steps
CHUNK_VALUES = 2**22  # read at a time
EXACT_UP_TO = 1024  # columns. Beyond, a randomised SVD is far quicker than the covariance's eigenvectors
REACH = 1e3  # standard deviations, which keeps a wild value finite

Summary = Literal["flat", "mean", "channel_mean"]


def summaries(variable: Variable) -> list[Summary]:
    """The ways to make a vector of a row: all its values, or for a sequence its mean along either axis."""
    if not isinstance(variable, Sequences):
        return ["flat"]
    channels, steps = variable.steps.shape[1:]
    usable: dict[Summary, bool] = {
        "mean": True,
        "flat": channels * steps <= MAX_FLAT_VALUES,
        "channel_mean": MANY_CHANNELS <= channels < steps <= MAX_FLAT_VALUES,
    }
    return [summary for summary in usable if usable[summary]]


def summarise(variable: Variable, summary: Summary, rows: np.ndarray, length: int) -> Tensor:
    """(N, F) float64. Flat sequences are cut or padded to `length` steps."""
    pieces = math.ceil(len(rows) * math.prod(store_of(variable).shape[1:]) / CHUNK_VALUES)
    return torch.cat([_summarise(variable, summary, own, length) for own in np.array_split(rows, max(pieces, 1))])


def _summarise(variable: Variable, summary: Summary, rows: np.ndarray, length: int) -> Tensor:
    if isinstance(variable, Table):
        cells = Cells.of(variable, rows)
        return torch.cat([cells.numbers.double(), *indicators(cells, tuple(map(len, variable.categories)))], 1)
    values = torch.from_numpy(np.asarray(store_of(variable)[rows])).double()
    if isinstance(variable, Images):
        stride = math.ceil(math.sqrt(math.prod(values.shape[1:]) / MAX_FLAT_VALUES))
        window = [min(stride, side) for side in values.shape[2:]]
        return functional.avg_pool2d(values, window, ceil_mode=True).flatten(1)
    if summary == "mean":
        return values.nanmean(2)
    values = functional.pad(values.nan_to_num(), (0, length - values.shape[2]))
    return values.flatten(1) if summary == "flat" else values.mean(1)


@dataclass(frozen=True)
class LinearMap:
    """Rows of a variable -> (N, K) float32: their summaries, shifted and scaled, times a matrix."""

    summary: Summary
    length: int
    mean: Tensor  # (F,) float64
    scale: Tensor  # (F,) or () float64
    matrix: Tensor  # (F, K)

    @classmethod
    def principal(
        cls, variable: Variable, summary: Summary, rows: np.ndarray, most: int, *, by_column: bool
    ) -> tuple[Self, Tensor]:
        """The map onto at most so many principal axes of these rows, the longest first, and the rows along them.

        Columns are scaled to a variance of 1 each if `by_column`, and else all alike, to a mean variance of 1.
        """
        length = store_of(variable).shape[-1]
        values = summarise(variable, summary, rows, length)
        mean = values.mean(0)
        size = values.sub_(mean).abs().amax(0 if by_column else (0, 1)).clamp(min=1e-300)  # keeps squares finite
        values = values.div_(size).float()
        spread = values.square().mean(0 if by_column else (0, 1)).sqrt()
        spread = spread.where(spread > 0, torch.inf)  # a constant column is left out
        values /= spread
        if values.shape[1] <= EXACT_UP_TO:
            variances, axes = torch.linalg.eigh((values.T @ values).double() / len(values))
            variances, axes = variances.flip(0), axes.flip(1)
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # the same after a resume
                _, singular, axes = torch.svd_lowrank(values, min(most + 16, len(values)))
            variances = singular.square() / len(values)
        axes = axes[:, : min(most, int((variances > 1e-7 * variances[0]).sum()))].float()
        return cls(summary, length, mean, size * spread, axes), values @ axes

    def __call__(self, variable: Variable, rows: np.ndarray) -> Tensor:
        values = summarise(variable, self.summary, rows, self.length)
        return values.sub_(self.mean).div_(self.scale).clamp_(-REACH, REACH).float() @ self.matrix

    def then(self, matrix: Tensor) -> "LinearMap":
        """Its first outputs, times `matrix`."""
        joined = self.matrix[:, : len(matrix)] @ matrix.float()
        return LinearMap(self.summary, self.length, self.mean, self.scale, joined)
