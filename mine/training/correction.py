"""The second fit: freezes the trained critic, and trains a correction on top of it where one can help."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mine.data.splits import Fold
from mine.evaluation.panels import Scorer
from mine.model.assembly import Model
from mine.model.blueprint import Blueprint
from mine.settings import PlainBound, Settings
from mine.training.fit import Outlets, Trained, fit
from mine.training.module import seed_torch
from mine.training.progress import Relabelled

MIN_ROWS = 500  # for training
MAX_ROWS = 2048  # for standardising
MIN_BOUND, MAX_BOUND = 0.05, 5.5  # nats. Below there is no bump to shape, and above a batch has no near negatives
NEGATIVES = 2  # a row, in training


def correct(
    model: Model, first: Trained, scorer: Scorer, folds: Sequence[Fold], settings: Settings, outlets: Outlets
) -> tuple[Blueprint, Scorer, Trained]:
    """Both fits as one, with the blueprint and the scorer that go with their critic.

    The first critic stays, unless some fold's validation rows prefer its correction.
    """
    rows = min(MAX_ROWS, *(len(fold.train) for fold in folds))
    left_out = [not MIN_BOUND < bound < MAX_BOUND for bound in first.bounds]
    if not model.blueprint.can_be_corrected or rows < MIN_ROWS or all(left_out):
        return model.blueprint, scorer, first
    seed_torch([settings.seed], model.x.device)
    critic = model.blueprint.with_correction(first.critic).to(model.x.device)
    critic.standardise(*scorer.embed(first.critic, np.stack([fold.train[:rows] for fold in folds])))
    logger = outlets.logger and Relabelled(outlets.logger, first_step=first.curves.steps[-1])
    second = fit(
        model._replace(critic=critic),
        _scorer(scorer, first),
        folds,
        _settings(settings),
        Outlets(logger, outlets.checkpoints, f"{outlets.name}-correction", "Correcting"),
        left_out,
    )
    both = second._replace(
        curves=first.curves.followed_by(second.curves),
        recent_gain=max(first.recent_gain, second.recent_gain),
        health=_joined(first.health, second.health),
        bounds=list(map(max, first.bounds, second.bounds)),
    )
    if not second.has_improved:
        return model.blueprint, scorer, both._replace(critic=first.critic)
    return model.blueprint.model_copy(update={"is_corrected": True}), _scorer(scorer, both), both


def _scorer(scorer: Scorer, trained: Trained) -> Scorer:
    """A corrected critic runs once a pair, so it meets no more negatives than its bound calls for."""
    return scorer.sparing(8 * math.exp(max(trained.bounds)))


def _settings(settings: Settings) -> Settings:
    """The drawn negatives weigh about the same, so they need no moving average. So short a fit repays no compiling."""
    training = settings.training
    own = {
        "negatives": NEGATIVES,
        "learning_rate": 2.5 * training.learning_rate,
        "max_steps": -(-training.max_steps // 2),
        "patience": -(-training.patience // 6),
    }
    changes = {"training": training.model_copy(update=own), "bound": PlainBound(name="dv"), "compile": False}
    return settings.model_copy(update=changes)


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """One health summary for two fits."""
    told = {warning["code"] for warning in first["warnings"]}
    return {
        **second,
        **{key: first[key] + second[key] for key in ("steps", "skipped_steps")},
        "warnings": first["warnings"] + [warning for warning in second["warnings"] if warning["code"] not in told],
        "notes": list(dict.fromkeys(first["notes"] + second["notes"])),
    }
