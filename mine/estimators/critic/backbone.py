"""The encoder of a side that has a backbone: GeM of its tokens, beside the usual network on their means.

    f(x) = dense(mean of the tokens) + W standardised(GeM⁺(tokens), GeM⁻(tokens))

The means are columns like any others, with their Gaussian critic and their baselines, so GeM has only to add to what
mean pooling finds. To fine-tune, each copy pools the tokens of its own copy of the model; the means stay frozen.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from mine.backbones.hub import check_unchanged
from mine.backbones.tokens import TokenModel
from mine.data.splits import Fold
from mine.data.variables import Table, Variable
from mine.estimators.limits import CHOICE_ROWS
from mine.nn.layers import MLP, PerCopy
from mine.nn.optim import FineTuned
from mine.nn.patches import FEATURE_NOISE, Scaled
from mine.nn.signed_gem import KNOTS, SignedGeM
from mine.storage.critic import Backbone, Encoder

GAIN, SPREAD = 2.0, 0.1  # how fast the pooled path learns, and its first size
MIN_SCALE = 0.1  # of the mean feature's, so that one which hardly varies is not blown up


def backbone_of(variable: Variable) -> Backbone | None:
    output = variable.backbone if isinstance(variable, Table) else None
    return None if output is None else Backbone(**output.schema["backbone"])


def added_columns(variable: Variable) -> Table | None:
    """What `BackboneEncoder` takes after the mapped columns."""
    if not isinstance(variable, Table) or variable.backbone is None:
        return None
    output = variable.backbone
    store = output.power_means if output.model_inputs is None else output.model_inputs
    return Table(store, (), variable.codes[:, :0], (), ())


def fine_tuned_values(variable: Variable) -> int:
    """About what one row puts through a layer of a backbone that trains, or 0."""
    backbone, added = backbone_of(variable), added_columns(variable)
    if backbone is None or added is None or backbone.learning_rate is None:
        return 0
    return math.prod(backbone.image_shape) if backbone.image_shape else added.numeric.shape[1] * backbone.width


class BackboneEncoder(nn.Module):
    """(copies, B, mapped columns + added ones) -> (copies, B, out_features)."""

    def __init__(self, encoder: Encoder, dense: MLP, copies: int) -> None:
        super().__init__()
        assert encoder.backbone
        (self.columns,), self.dense = encoder.shape, dense
        model = _trainable(encoder.backbone)
        self.pooled = PerCopy(_Pooled(encoder, deepcopy(model), dense.out_features) for _ in range(copies))

    def forward(self, values: Tensor) -> Tensor:
        return self.dense(values[..., : self.columns]) + self.pooled(values[..., self.columns :])


def standardise_pooling(network: nn.Module, sides: Sequence[Variable], folds: Sequence[Fold]) -> None:
    """Each copy gets the statistics of its own training rows. `sides` are the network's x and y."""
    encoders = [module for module in network.modules() if isinstance(module, BackboneEncoder)]
    outputs = [side.backbone for side in sides if isinstance(side, Table) and side.backbone]
    for encoder, output in zip(encoders, outputs, strict=True):
        for member, fold in zip(encoder.pooled.members, folds, strict=True):
            assert isinstance(member, _Pooled)
            member.standardise(torch.from_numpy(np.array(output.power_means[fold.train[: CHOICE_ROWS // 4]])))


def _trainable(backbone: Backbone) -> FineTuned | None:
    if backbone.learning_rate is None:
        return None
    check_unchanged(backbone)
    model = TokenModel(backbone)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name not in backbone.spare)
    return FineTuned(model, backbone.learning_rate)


class _Pooled(nn.Module):
    """One copy's. Its features' means and spreads are interpolated as they are, and so follow the exponent."""

    statistics: Tensor  # (2, knots, 2 × width): the logs of both

    def __init__(self, encoder: Encoder, model: FineTuned | None, out_features: int) -> None:
        super().__init__()
        assert encoder.backbone
        features = 2 * encoder.backbone.width
        self.backbone, self.row_shape = model, encoder.backbone.image_shape or (-1,)
        self.pooling = SignedGeM(encoder.gem_p, features if encoder.gem_per_channel else None)
        self.register_buffer("statistics", torch.zeros(2, len(KNOTS), features))
        self.noise, self.output = FEATURE_NOISE * encoder.noise, Scaled(features, out_features, GAIN, SPREAD)

    def standardise(self, power_means: Tensor) -> None:
        scale, mean = torch.std_mean(power_means.unflatten(1, (len(KNOTS), -1)).exp(), 0)
        scale = scale.maximum(MIN_SCALE * scale.mean(1, keepdim=True))
        self.statistics.copy_(torch.stack([mean, scale.where(scale > 0, 1.0)]).log())

    def forward(self, rows: Tensor) -> Tensor:
        if self.backbone is None:
            pooled = self.pooling.interpolate(rows.unflatten(1, (len(KNOTS), -1)))
        else:
            pooled = self.pooling(*self.backbone(rows.unflatten(1, self.row_shape)))
        mean, scale = self.pooling.interpolate(self.statistics)
        features = (pooled - mean) / scale
        if self.training and self.noise:
            features = torch.add(features, torch.randn_like(features), alpha=self.noise)
        return self.output(features)
