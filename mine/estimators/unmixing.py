"""Independent component analysis, for columns that are linear mixtures of non-Gaussian sources.

Ranking cannot Gaussianise a mixture, but it can each source. Any invertible matrix keeps the mutual information.
"""

import torch
from torch import Tensor

from mine.estimators.limits import NARROW

STEPS = 40  # at most, of a rotation. Sharpening settles in a third as many


def is_worth_unmixing(normal: Tensor, rows: float) -> bool:
    """Whether Gaussianised columns (N, D) are still far from jointly Gaussian, by Mardia's kurtosis.

    They are worth so many independent `rows`.
    """
    count = normal.shape[1]
    if not 2 <= count <= min(NARROW, rows // 50):
        return False
    squared_lengths = (normal @ _whitening(normal)).square().sum(1)
    excess = squared_lengths.square().mean() - count * (count + 2)
    return bool(excess.abs() > 8 * (8 * count * (count + 2) / rows) ** 0.5)


def fit_unmixing(centred: Tensor) -> Tensor:
    """W of shape (D, D), such that `centred @ W` has columns that are as independent as can be found."""
    unmixing = _whitening(centred)
    unmixing = unmixing @ _rotation(centred @ unmixing)
    if (centred @ unmixing).pow(4).mean(0).min() > 4:  # a normal's is 3
        for _ in range(STEPS // 3):
            unmixing = unmixing @ _sharpening(centred @ unmixing)
    return unmixing


def _whitening(centred: Tensor) -> Tensor:
    """The symmetric one, which moves the columns least and keeps their number."""
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
    return ((axes / variances.clamp(min=1e-6).sqrt()) @ axes.T).float()


def _rotation(white: Tensor) -> Tensor:
    """FastICA (Hyvärinen, 1999). It is written out because scikit-learn's uses NumPy's threads, not torch's."""
    rotation = torch.eye(white.shape[1])
    for _ in range(STEPS):
        squashed = (white @ rotation).tanh()
        left, _, right = torch.linalg.svd(white.T @ squashed / len(white) - rotation * (1 - squashed.square()).mean(0))
        previous, rotation = rotation, left @ right
        if (previous * rotation).sum(0).abs().min() > 1 - 1e-4:
            break
    return rotation


def _sharpening(sources: Tensor) -> Tensor:
    """One reweighted least-squares step under a peaked prior, exp(-√|s|).

    FastICA forces the sample correlations to 0, which leaves cross-talk of 1/√N. That would bury the small values of
    a heavy-tailed source, which are most of them.
    """
    squares = sources.square()
    weights = (squares + 1e-4 * squares.mean(0)) ** -0.75
    cross_talk = (sources.T @ (weights * sources)) / (squares.T @ weights)
    return torch.eye(sources.shape[1]) - cross_talk.fill_diagonal_(0)
