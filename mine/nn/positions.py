"""Scores each position of a feature map against its row's y, as local Deep InfoMax does (Hjelm et al., 2019).

The P positions are a leading axis of the scores, so a position's rivals are the same position in other rows. The
mean of their bounds is a bound on the mean of I(x at a position; y).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mine.nn.bounds import Scores
from mine.nn.inputs import Values
from mine.nn.row_mask import only_rows


def score_positions(
    critic: Callable[..., Scores], x: Values, y: Values, negatives: int | None, mask: Tensor | None, broadcasts: bool
) -> Scores:
    """From maps (B, C, *spatial) to positives (P, B). A critic that `broadcasts` scores all positions in one call."""
    maps, *padding = x if isinstance(x, tuple) else (x,)
    vectors = maps.flatten(2).permute(2, 0, 1)
    real = padding[0].bool().flatten(1).T if padding else None
    vectors = vectors if real is None else vectors.where(real[..., None], 0)
    if broadcasts:
        scores = critic(vectors, y, negatives)
    else:
        positives, mismatched, *_ = zip(*(critic(position, y, negatives) for position in vectors), strict=True)
        scores = Scores(torch.stack(positives), torch.stack(mismatched))
    scores = scores if mask is None else only_rows(scores, mask)
    if real is None:
        return scores
    keep = real[..., None] if scores.keep is None else real[..., None] & scores.keep
    return scores._replace(keep=keep, rows=real)


def mean_over_positions(bounds: Tensor, scores: Scores) -> Tensor:
    """Each position counts by its real rows. Scores without positions have one bound, which is returned."""
    if scores.rows is None or scores.rows.dim() == 1:
        return bounds.mean() if bounds.dim() else bounds
    counts = scores.rows.sum(-1)
    return (bounds * counts).sum() / counts.sum().clamp(min=1)
