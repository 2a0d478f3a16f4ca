"""Before any estimator: a side that has a backbone becomes a table of that model's output."""

import hashlib
from dataclasses import replace
from typing import Any

from mine.backbones.frozen import FrozenPass
from mine.backbones.hub import resolve
from mine.cluster.devices import local_device
from mine.cluster.ranks import Ranks
from mine.cluster.signals import stop
from mine.config.settings import EncoderSettings, Settings
from mine.data.variables import Images, Pairs, Texts
from mine.training.isolation import plain_torch
from mine.training.runtime import math_mode


def through_backbones(pairs: Pairs, settings: Settings, ranks: Ranks) -> Pairs:
    """It runs once, for all folds and for both terms of a difference. It sees no pairs, so nothing leaks."""
    if not settings.data.backbone_sides:
        return pairs
    device, options, passes = local_device(settings), settings.encoder.pretrained, {}
    with stop.at_once(ranks.is_first), plain_torch(device), math_mode(device, tf32=False):
        for side in settings.data.backbone_sides:
            variable, choice = getattr(pairs, side), getattr(settings.encoder, side)
            if isinstance(variable, Texts | Images):  # or else it is constant
                rate = options.learning_rate if choice.finetune else None
                passes[side] = FrozenPass(variable, choice.pretrained, side, options.max_tokens, rate)
        progress = settings.progress and ranks.is_first
        tables: dict[str, Any] = {side: own.run(device, progress) for side, own in passes.items()}
    notices = [notice for own in passes.values() for notice in own.notices]
    return replace(pairs, **tables, notices=(*pairs.notices, *notices))


def with_revisions(fingerprint: str, encoder: EncoderSettings) -> str:
    """A backbone's weights are input too: a checkpoint means nothing on top of other ones."""
    revisions = [resolve(choice.pretrained)[1] for choice in (encoder.x, encoder.y) if choice.pretrained]
    digest = hashlib.sha256(" ".join([fingerprint, *revisions]).encode()).hexdigest()
    return digest[: len(fingerprint)] if revisions else fingerprint
