"""From pairs to a result: split, measure one bound or two, and say how far to trust the answer."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import Logger

from mine.data.splits import Fold, make_folds
from mine.data.tables import join
from mine.data.variables import Pairs, Table
from mine.diagnostics import ScoreHistogram
from mine.errors import GradientHealthError, InputError
from mine.evaluation import notices
from mine.evaluation.baselines import entropy_ceiling
from mine.evaluation.inference import Spread, rotation_p_value, units
from mine.measurement import Measurement, Measurer
from mine.model.encoders import describe_encoder
from mine.result import Result
from mine.settings import Settings
from mine.training.checkpoints import Checkpoints
from mine.training.fit import Outlets
from mine.training.hardware import describe_device, global_rank, local_device, math_mode, world_size
from mine.training.isolation import plain_torch
from mine.training.progress import Relabelled

MIN_VALIDATION_ROWS = 200  # sought for small data, as long as they are at most a fifth


def run(
    pairs: Pairs, settings: Settings, *, logger: Logger | None = None, checkpoints: Checkpoints | None = None
) -> Result | None:
    """All ranks call this with the same pairs, and rank 0 gets the result."""
    started = time.perf_counter()
    questions = _questions(pairs, settings)
    folds = _folds(pairs, settings)
    outlets = [
        Outlets(logger, checkpoints, "fit"),
        Outlets(logger and Relabelled(logger, "given_"), checkpoints, "given"),
    ]
    device = local_device(settings)
    with plain_torch(device):
        with math_mode(device, settings.tf32):
            measurers = [
                Measurer(question, folds, bool(pairs.labels), settings, own)
                for question, own in zip(questions, outlets, strict=False)
            ]
        if global_rank(settings) > 0:
            return None
        with math_mode(device, tf32=False):  # sharp scores are small differences of large products
            measurements = [measurer.measure() for measurer in measurers]
    return _conclude(pairs, settings, time.perf_counter() - started, *measurements)


def describe_encoders(pairs: Pairs, settings: Settings) -> str:
    first = _questions(pairs, settings)[0]
    x, y = describe_encoder(first.x, settings.encoder.x, "x"), describe_encoder(first.y, settings.encoder.y, "y")
    return f"Encoders: {x} for x, and {y} for y."


def _folds(pairs: Pairs, settings: Settings) -> list[Fold]:
    fraction = max(settings.training.validation_fraction, min(0.2, MIN_VALIDATION_ROWS / max(len(pairs), 1)))
    return make_folds(pairs, settings.training.folds, fraction, settings.seed, settings.training.ensemble)


def _questions(pairs: Pairs, settings: Settings) -> list[Pairs]:
    """One bound to measure, or by the chain rule two: I(x; y | z) = I(x, z; y) - I(z; y) = I(x; y, z) - I(x; z)."""
    x, y, given = pairs.x, pairs.y, pairs.given
    if given is None:
        return [pairs]
    if settings.encoder.x.target or settings.encoder.y.target:
        raise InputError("`given` cannot be combined with a `_target_` encoder. Encode the rows first, and pass those.")
    # The side that stays alone keeps its own encoder, so a label or an image should be that side.
    if isinstance(x, Table) and not (x.is_label and isinstance(y, Table) and not y.is_label):
        return [replace(pairs, x=joined, given=None) for joined in (join(x, given), given)]
    if isinstance(y, Table):
        return [replace(pairs, y=joined, given=None) for joined in (join(y, given), given)]
    raise InputError("`given` needs x or y to be columns, not both images or sequences. Set data.y_kind=table.")


def _conclude(
    pairs: Pairs, settings: Settings, seconds: float, whole: Measurement, part: Measurement | None = None
) -> Result:
    """`part` is the bound to take away from `whole`, for conditional information."""

    def by_row(name: str) -> np.ndarray:
        return whole.by_row(name) - (part.by_row(name) if part else 0)

    pointwise, unit = by_row("pointwise"), units(pairs)
    if not np.isfinite(pointwise).all():
        raise GradientHealthError("non_finite", _NOT_FINITE)
    raw, spread = float(pointwise.mean()), Spread(by_row("influence"), unit)
    ceiling = entropy_ceiling(pairs.x, pairs.y)
    mi, low, high = (min(value, np.inf if ceiling is None else ceiling) for value in (raw, *spread.interval(raw)))
    gaussian_mi, warnings = whole.gaussian_mi, whole.notices
    if part:
        warnings = notices.for_difference(whole.notices, part.notices)
        gaussian_mi = None if gaussian_mi is None or part.gaussian_mi is None else gaussian_mi - part.gaussian_mi
        p_value = spread.p_value(raw)
    else:
        p_value = rotation_p_value(whole.folds, settings.seed)
        if not pairs.are_independent:  # rotations keep a design that repeats, such as before and after, so try both
            p_value = min(1.0, 2 * p_value, 2 * spread.p_value(raw))
    series = pd.Series(pointwise, pd.Index(pairs.source_rows, name="row"), name="pointwise_mi")
    return Result(
        mi=mi,
        interval=(low, high),
        p_value=p_value,
        warnings=[*pairs.notices, *warnings, *notices.scarcity(spread.effective_units, len(pairs))],
        rows=len(pairs),
        conditional=part is not None,
        gaussian_mi=gaussian_mi,
        label_entropy=ceiling,
        true_mi=pairs.true_mi,
        fold_estimates=[float(pointwise[fold.rows].mean()) for fold in whole.folds],
        precision=settings.precision,
        world_size=world_size(settings),
        steps=sum(sum(measurement.curves.steps[-1:]) for measurement in (whole, part) if measurement),
        seconds=seconds,
        health=whole.health,
        curves=whole.curves,
        scores=ScoreHistogram.of(whole.by_row("pointwise"), whole.by_row("mismatched")),
        pointwise=series.sort_index() if settings.evaluation.pointwise else None,
        critic=None if part else whole.critic,
        device=describe_device(local_device(settings)),
    )


_NOT_FINITE = (
    "The trained critic gave NaN on held-out rows. Look for extreme values in the data, or for an operation in your "
    "own encoder that fails on them."
)
