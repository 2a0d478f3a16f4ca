"""Before any estimator: a side that has a backbone becomes a table of that model's output."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mine.backbones.frozen import FrozenPass
from mine.backbones.hub import resolve
from mine.backbones.journal import Journal
from mine.cluster.devices import local_device
from mine.cluster.ranks import Ranks
from mine.cluster.signals import stop
from mine.config.settings import EncoderSettings, Settings
from mine.data.variables import Images, Pairs, Texts
from mine.errors import InputError
from mine.training.checkpoints import Checkpoints
from mine.training.isolation import plain_torch
from mine.training.runtime import math_mode


def through_backbones(pairs: Pairs, settings: Settings, ranks: Ranks, checkpoints: Checkpoints | None) -> Pairs:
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
        tables: dict[str, Any] = {}
        for side, frozen in passes.items():
            journal = Journal(_journal_path(checkpoints, side), ranks.is_first) if checkpoints else None
            tables[side] = frozen.run(device, progress, journal)
    notices = [notice for frozen in passes.values() for notice in frozen.notices]
    return replace(pairs, **tables, notices=(*pairs.notices, *notices))


@contextmanager
def passes_kept(checkpoints: Checkpoints) -> Iterator[None]:
    """A saved pass is large, so it is deleted once the job has finished or been refused, and so cannot resume."""
    try:
        yield
    except InputError:
        _delete_journals(checkpoints)
        raise
    _delete_journals(checkpoints)


def _delete_journals(checkpoints: Checkpoints) -> None:
    with suppress(OSError):
        for side in ("x", "y"):
            _journal_path(checkpoints, side).unlink(missing_ok=True)
        checkpoints.path.parent.rmdir()  # if they were all that it held


def _journal_path(checkpoints: Checkpoints, side: str) -> Path:
    return checkpoints.path.with_name(f"backbone-{side}.pass")


def describe_backbones(settings: Settings) -> str:
    """Empty if there is none."""
    choices = {side: getattr(settings.encoder, side) for side in settings.data.backbone_sides}
    return " ".join(
        f"Encoder for {side}: {choice.pretrained} ({'fine-tuned' if choice.finetune else 'frozen'}, then GeM)."
        for side, choice in choices.items()
    )


def with_revisions(fingerprint: str, encoder: EncoderSettings) -> str:
    """A backbone's weights are input too: a checkpoint means nothing on top of other ones."""
    revisions = [resolve(choice.pretrained)[1] for choice in (encoder.x, encoder.y) if choice.pretrained]
    digest = hashlib.sha256(" ".join([fingerprint, *revisions]).encode()).hexdigest()
    return digest[: len(fingerprint)] if revisions else fingerprint
