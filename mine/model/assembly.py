"""Puts together the untrained critic and its inputs for one pair of variables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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
    is_guided = bool(found) and settings.critic.name == "residual"
    if is_guided:
        x_maps: Sequence[Map] = [guide.x for guide in found]
        y_maps: Sequence[Map] = [guide.y for guide in found]
    else:
        x_maps, y_maps = (_unguided_maps(side, folds, settings) for side in (first, second))
    width = found[0].x.widths[0] if is_guided else 0
    correlations = torch.zeros(len(folds), width, dtype=torch.float64)
    for own, guide in zip(correlations, found if is_guided else [], strict=False):
        own[: len(guide.correlations)] = guide.correlations

    x_features = Features(first.variable, x_maps, device)
    if second.kind == "label" and settings.critic.name != "joint":
        classes, log_prior = _class_inputs(second.variable, y_maps), _log_prior(second.variable, folds)
        y_features, y_shape = Features(second.variable, [CodeMap()] * len(folds), device), tuple(classes.shape[2:])
    else:
        classes = log_prior = torch.empty(len(folds), 0)
        y_features = Features(second.variable, y_maps, device)
        y_shape = y_features.shape
    blueprint = Blueprint(
        x=_inputs(first, x_features.shape),
        y=_inputs(second, y_shape),
        encoder=settings.encoder,
        critic=settings.critic,
        copies=len(folds),
        start_width=width,
        classes=log_prior.shape[1],
    )
    critic = blueprint.build(Start(correlations, classes, log_prior)).to(device)
    return Model(critic, blueprint, x_features, y_features, swapped, found)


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


def _class_inputs(label: Variable, maps: Sequence[Map]) -> Tensor:
    assert isinstance(label, Table)
    codes = np.arange(_class_count(label))[:, None]
    cells = Cells.of_codes(label, codes, np.empty((len(codes), 0)))
    return torch.stack([fitted(cells) for fitted in maps if not isinstance(fitted, ChannelMap)])


def _log_prior(label: Variable, folds: Sequence[Fold]) -> Tensor:
    """Half a row is added to each class, since a rare one can be missing from a fold's training rows."""
    assert isinstance(label, Table)
    counts = [np.bincount(label.codes[fold.train, 0], minlength=_class_count(label)) + 0.5 for fold in folds]
    return torch.from_numpy(np.stack(counts)).log().log_softmax(1).float()
