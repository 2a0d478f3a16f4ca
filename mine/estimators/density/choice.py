"""Validation rows choose each split's densities, and the chosen ones score pairs.

A poor q(y) would read as information. So it is the likeliest of all families, and where mismatched pairs show that it
is too low after all, it is raised.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mine.estimators.density.closed_form import ClosedForms, Model, likelihood
from mine.estimators.density.columns import Reader
from mine.estimators.density.network import DensityNetwork
from mine.estimators.density.resolution import leaves_structure
from mine.estimators.limits import CHUNK_VALUES
from mine.nn.correction import SPAN
from mine.statistics.inference import StandardError

MIN_EVIDENCE = 2.0  # standard errors by which the context must help
CEILING = math.log(np.finfo(np.float64).max) / 2  # nats, whose exp can still be squared
USUAL, BEYOND_USUAL = 0.99, 10.0  # a quantile of the true pairs' scores, and the nats above it that still count


class Read(NamedTuple):
    """Some rows of one split."""

    x: Tensor  # the numbers, for the closed forms
    y: Tensor
    x_inputs: Tensor  # for the network
    y_inputs: Tensor
    log_det: Tensor  # from the network's scale to that of `y`


class Candidates(NamedTuple):
    x: Reader
    y: Reader
    closed: ClosedForms

    def read(self, rows: np.ndarray) -> Read:
        x, y = self.x(rows), self.y(rows)
        inputs = self.closed.context_inputs(x, self.x.classes), *self.closed.target_inputs(y, self.y.classes)
        return Read(x.numbers, y.numbers, *inputs)


class Choice(NamedTuple):
    """The models of the target's numbers, where None is the network. It alone models the codes."""

    conditional: Model | None
    marginal: Model | None
    helps: tuple[bool, bool]  # whether the context tells anything about the numbers, and about the codes
    is_unresolved: bool  # whether the dependence is sharper than the model
    most: float  # nats that a pair may score

    @property
    def uses_network(self) -> bool:
        return self.helps[1] or (self.helps[0] and self.conditional is None)

    @property
    def name(self) -> str:
        closed = [self.conditional.name] if self.conditional and self.helps[0] else []
        return " and ".join(closed + ["autoregressive network"] * self.uses_network) or "independent"


@torch.no_grad()
def choose(
    fitted: Sequence[Candidates],
    network: DensityNetwork,
    trains: np.ndarray,
    helds: np.ndarray,
    units: np.ndarray,
) -> list[Choice]:
    reads = [split.read(rows) for split, rows in zip(fitted, helds, strict=True)]
    x, y = torch.stack([read.x_inputs for read in reads]), torch.stack([read.y_inputs for read in reads])
    choices = list(map(_choose_one, fitted, reads, units[helds], network.conditional(x, y), network.marginal(y)))
    seen = [split.read(rows) for split, rows in zip(fitted, trains, strict=True)]
    left = leaves_structure(network, [choice.conditional for choice in choices], seen, units[trains])
    return [
        choice._replace(is_unresolved=choice.helps[0] and (choice.is_unresolved or is_left))
        for choice, is_left in zip(choices, left, strict=True)
    ]


def _choose_one(fitted: Candidates, read: Read, units: np.ndarray, given: Tensor, alone: Tensor) -> Choice:
    """`given` and `alone`, (n, 2), are the network's log densities of the numbers and of the codes."""
    models = fitted.closed.models
    of_pairs, of_ys = [m.conditional(read.x, read.y) for m in models], [m.marginal(read.y) for m in models]
    conditional, of_pair = _likeliest(models, of_pairs, given[:, 0] + read.log_det)
    marginal, of_y = _likeliest(models, of_ys, alone[:, 0] + read.log_det)
    gains = torch.stack([of_pair - of_y, (given - alone)[:, 1].double()]).nan_to_num(-SPAN).cpu().numpy()
    # A row that is far out on both sides, such as one of -9999s, would score hundreds of nats.
    most = min(CEILING, max(0.0, np.quantile(gains.sum(0), USUAL, method="lower")) + BEYOND_USUAL)
    numbers, codes = (_is_convincing(gain, units) for gain in gains.clip(-SPAN, most))
    return Choice(conditional, marginal, (numbers, codes), fitted.closed.is_exact, most)


def _likeliest(models: Sequence[Model], closed: Sequence[Tensor], network: Tensor) -> tuple[Model | None, Tensor]:
    return max([*zip(models, closed, strict=True), (None, network)], key=lambda scored: likelihood(scored[1]))


def _is_convincing(gain: np.ndarray, units: np.ndarray) -> bool:
    return bool(gain.mean() > MIN_EVIDENCE * StandardError(gain, units).error)


@torch.no_grad()
def scores(
    fitted: Sequence[Candidates], network: DensityNetwork, choices: Sequence[Choice], rows: np.ndarray
) -> Tensor:
    """(splits, n) indices -> (splits, n, n) float64: ln q(yⱼ | xᵢ) - ln q(yⱼ)."""
    reads, count = [split.read(held) for split, held in zip(fitted, rows, strict=True)], rows.shape[1]
    x, y = torch.stack([read.x_inputs for read in reads]), torch.stack([read.y_inputs for read in reads])
    alone, given = network.marginal(y), None
    if any(choice.uses_network for choice in choices):
        parts = x.split(
            max(
                1, 4 * CHUNK_VALUES[y.device.type] // (count * network.given.last.out_features + count * network.width)
            ),
            1,
        )
        given = torch.cat([network.conditional(part[:, :, None], y[:, None]) for part in parts], 1)
    found = y.new_zeros(len(rows), count, count, dtype=torch.float64)
    for at, (read, (conditional, marginal, helps, *_)) in enumerate(zip(reads, choices, strict=True)):
        if helps[0] and conditional:
            parts = read.x.split(max(1, 4 * CHUNK_VALUES[y.device.type] // (count * 4 * read.y.shape[1])))
            found[at] = torch.cat([conditional.conditional(part[:, None], read.y[None]) for part in parts])
        elif helps[0] and given is not None:
            found[at] = given[at, ..., 0] + read.log_det
        if helps[0]:
            found[at] -= marginal.marginal(read.y) if marginal else alone[at, :, 0] + read.log_det
        if helps[1] and given is not None:
            found[at] += given[at, ..., 1] - alone[at, :, 1]
    found = _with_sound_marginal(found.nan_to_num_(-SPAN))
    return torch.stack([split.clamp(-SPAN, choice.most) for split, choice in zip(found, choices, strict=True)])


def _with_sound_marginal(scores: Tensor) -> Tensor:
    """exp T averages 1 over the other rows' x. A mean above their number shows q(y) too low at that y, an outlier."""
    others = scores.diagonal_scatter(scores.new_full(scores.shape[:2], -SPAN), dim1=1, dim2=2)
    return scores - (others.logsumexp(1, keepdim=True) - 2 * math.log(scores.shape[1])).clamp(min=0)
