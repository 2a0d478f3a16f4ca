"""Puts together the untrained critic and its inputs for one pair of variables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.model.blueprint import Blueprint, Start
from mine.model.encoders import Inputs, Kind, choose_kind
from mine.model.features import Features
from mine.nn.critics import Critic
from mine.preprocessing.columns import Cells
from mine.preprocessing.maps import ChannelMap, CodeMap, Map
from mine.preprocessing.plan import Guide, guides, plain_maps
from mine.settings import EncoderChoice, Settings


class Side(NamedTuple):
    variable: Variable
    kind: Kind
    choice: EncoderChoice


class Model(NamedTuple):
    critic: Critic
    blueprint: Blueprint
    x: Features
    y: Features
    swapped: bool  # whether the critic's x is the user's y
    guides: list[Guide]  # empty unless both sides are tables under the default encoders


def assemble(
    x: Variable,
    y: Variable,
    folds: Sequence[Fold],
    settings: Settings,
    device: torch.device,
    check_stop: Callable[[], None],
) -> Model:
    first = Side(x, choose_kind(x, settings.encoder.x, "x"), settings.encoder.x)
    second = Side(y, choose_kind(y, settings.encoder.y, "y"), settings.encoder.y)
    swapped = first.kind == "label" and second.kind != "label"  # only y can be normalised over
    if swapped:
        first, second = second, first

    found = _guides(first, second, folds, settings, check_stop)
    used = found if settings.critic.name == "residual" else []
    x_maps: Sequence[Map] = [guide.x for guide in used] or _unguided_maps(first, folds, settings)
    y_maps: Sequence[Map] = [guide.y for guide in used] or _unguided_maps(second, folds, settings)
    is_normalised = second.kind == "label" and settings.critic.name != "joint"
    start = _start(used, second.variable if is_normalised else None, y_maps, folds)

    x_features = Features(first.variable, x_maps, device)
    y_features = Features(second.variable, [CodeMap()] * len(folds) if is_normalised else y_maps, device)
    blueprint = Blueprint(
        x=_inputs(first, x_features.shape),
        y=_inputs(second, tuple(start.classes.shape[2:]) if is_normalised else y_features.shape),
        encoder=settings.encoder,
        critic=settings.critic,
        copies=len(folds),
        start_width=start.correlations.shape[1],
        classes=start.log_prior.shape[1],
    )
    return Model(blueprint.build(start).to(device), blueprint, x_features, y_features, swapped, found)


def _start(used: list[Guide], label: Variable | None, y_maps: Sequence[Map], folds: Sequence[Fold]) -> Start:
    nothing = torch.empty(len(folds), 0)
    correlations = pad_sequence([guide.correlations for guide in used], batch_first=True) if used else nothing
    if not isinstance(label, Table):
        return Start(correlations, nothing, nothing, nothing)
    jitter = torch.stack([guide.jitter() for guide in used]) if used else nothing
    return Start(correlations, _class_inputs(label, y_maps), _log_prior(label, folds), jitter)


def _guides(x: Side, y: Side, folds: Sequence[Fold], settings: Settings, check_stop: Callable[[], None]) -> list[Guide]:
    if not (isinstance(x.variable, Table) and isinstance(y.variable, Table)):
        return []
    # A start would show the critic the columns behind the back of a user's own encoder.
    if not settings.preprocessing.enabled or x.choice.target or y.choice.target:
        return []
    return guides(x.variable, y.variable, folds, settings.preprocessing.unmix, check_stop)


def _unguided_maps(side: Side, folds: Sequence[Fold], settings: Settings) -> list[Map]:
    if side.kind == "label":
        return [CodeMap()] * len(folds)
    return plain_maps(side.variable, folds, settings.preprocessing.enabled)


def _inputs(side: Side, shape: tuple[int, ...]) -> Inputs:
    if side.kind != "label" or shape:  # a guided label reaches its encoder as a vector
        return Inputs(kind="vector" if len(shape) == 1 else side.kind, shape=shape, classes=0, choice=side.choice)
    return Inputs(kind="label", shape=(), classes=_class_count(side.variable), choice=side.choice)


def _class_count(label: Variable) -> int:
    assert isinstance(label, Table)
    return len(label.categories[0])


def _class_inputs(label: Table, maps: Sequence[Map]) -> Tensor:
    codes = np.arange(_class_count(label))[:, None]
    cells = Cells.of_codes(label, codes, np.empty((len(codes), 0)))
    return torch.stack([fitted(cells) for fitted in maps if not isinstance(fitted, ChannelMap)])


def _log_prior(label: Table, folds: Sequence[Fold]) -> Tensor:
    """Half a row is added to each class, since a rare one can be missing from a fold's training rows."""
    counts = [np.bincount(label.codes[fold.train, 0], minlength=_class_count(label)) + 0.5 for fold in folds]
    return torch.from_numpy(np.stack(counts)).log().log_softmax(1).float()
