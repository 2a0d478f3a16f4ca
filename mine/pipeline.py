"""From pairs to a result: split the rows, let the estimator fit and score them, and say how far to trust the answer."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import Logger

from mine.cluster.devices import describe_device, job_ranks, local_device, world_size
from mine.cluster.ranks import ALONE, Ranks
from mine.cluster.signals import stop
from mine.config.settings import Settings
from mine.data.splits import make_folds
from mine.data.variables import Pairs
from mine.errors import GradientHealthError
from mine.estimators.base import Estimator, Split, make_estimator
from mine.estimators.conditional.explain import Explained, explain
from mine.estimators.cross_fit import Estimate, cross_fit
from mine.estimators.difference import difference, terms
from mine.estimators.pretrained import through_backbones
from mine.estimators.routes import with_routes
from mine.reporting.names import side_names
from mine.result import Result
from mine.statistics.best import Best, best_estimate
from mine.statistics.blocks import Blocking
from mine.statistics.conditional import SPENT
from mine.statistics.diagnostics import ScoreHistogram
from mine.statistics.entropy import entropy_ceiling, normalized
from mine.statistics.held_out import by_row
from mine.statistics.inference import StandardError, rotation_p_value, units
from mine.statistics.permutation import joined_p_value
from mine.statistics.warnings import scarcity
from mine.training.checkpoints import Checkpoints
from mine.training.isolation import plain_torch
from mine.training.runtime import Runtime, math_mode

MIN_VALIDATION_ROWS = 200  # sought for small data, as long as they are at most a fifth


def run(
    pairs: Pairs,
    settings: Settings,
    *,
    ranks: Ranks | None = None,
    logger: Logger | None = None,
    checkpoints: Checkpoints | None = None,
) -> Result | None:
    """All `ranks`, by default the job's, call this with the same pairs, and the first gets the result."""
    started, ranks = time.perf_counter(), ranks or job_ranks(settings)
    estimator = make_estimator(settings)
    estimator.check(pairs)
    pairs = through_backbones(pairs, settings, ranks, checkpoints)
    asked, splits, test = terms(pairs), _splits(pairs, settings), None
    if pairs.given is not None and settings.evaluation.model_given:
        with stop.at_once(ranks.is_first):
            test = explain(pairs, settings.seed)
            asked = terms(test.pairs)

    is_heavy = ranks.size > len(splits) and estimator.is_bound_by_arithmetic(asked[0])
    shares_batches = is_heavy if settings.parallel == "auto" else settings.parallel == "batches"
    runtime = _runtime(settings, ranks, shares_batches, logger, checkpoints)
    sharing = ALONE if shares_batches else ranks
    estimate = partial(cross_fit, estimator, splits, sharing)
    # No TF32 outside training: sharp scores are small differences of large products.
    with plain_torch(runtime.device), math_mode(runtime.device, tf32=False):
        if pairs.given is not None:
            found = difference(estimate, asked, runtime, estimator.is_bound)
        elif estimator.aims_at_truth:
            found = with_routes(estimate(pairs, runtime), estimator, splits, sharing, pairs, runtime)
        else:
            found = estimate(pairs, runtime)
    return _result(found, test, pairs, estimator, time.perf_counter() - started) if ranks.is_first else None


def describe_estimator(pairs: Pairs, settings: Settings) -> str:
    return make_estimator(settings).describe(terms(pairs)[0])


def _splits(pairs: Pairs, settings: Settings) -> list[Split]:
    training = settings.training
    fraction = max(training.validation_fraction, min(0.2, MIN_VALIDATION_ROWS / max(len(pairs), 1)))
    folds = make_folds(pairs, training.folds, fraction, settings.seed, training.ensemble)
    blocking = Blocking(
        settings.evaluation.negatives, bool(pairs.labels), None if pairs.are_independent else units(pairs)
    )
    return [
        Split(*folds[at], folds[at : at + training.ensemble], blocking)
        for at in range(0, len(folds), training.ensemble)
    ]


def _runtime(
    settings: Settings, ranks: Ranks, shares_batches: bool, logger: Logger | None, checkpoints: Checkpoints | None
) -> Runtime:
    if checkpoints and shares_batches:
        checkpoints = replace(checkpoints, ranks=ranks)
    elif checkpoints and not ranks.is_first:
        checkpoints = replace(checkpoints, folder=checkpoints.folder / f"rank{ranks.rank}")
    return Runtime(
        seed=settings.seed,
        device=local_device(settings),
        precision=settings.precision,
        tf32=settings.tf32,
        health=settings.health,
        progress=settings.progress and ranks.is_first,
        ranks=ranks if shares_batches else ALONE,
        logger=logger,
        checkpoints=checkpoints,
    )


def _result(whole: Estimate, test: Explained | None, pairs: Pairs, estimator: Estimator, seconds: float) -> Result:
    part, settings = whole.less, estimator.settings
    pointwise, influence = (
        by_row(whole.folds, name) - (by_row(part.folds, name) if part else 0) for name in ("pointwise", "influence")
    )
    if not np.isfinite(pointwise).all():
        raise GradientHealthError("non_finite", _NOT_FINITE)
    raw, error = float(pointwise.mean()), StandardError(influence, units(pairs))
    ceiling = entropy_ceiling(pairs.x, pairs.y)
    mi, low, high = (min(value, np.inf if ceiling is None else ceiling) for value in (raw, *error.interval(raw)))
    if part:
        p_value = min(test.p_value, error.p_value(raw) / (1 - SPENT)) if test else error.p_value(raw)
    else:
        p_value = _p_value(whole, error.p_value(raw), pairs, settings)
    warnings = [*pairs.notices, *whole.warnings, *(test.warnings if test else ())]
    warnings += scarcity(error.effective_units, len(pairs))
    best = Best(mi, (low, high), []) if estimator.aims_at_truth else None
    if whole.routes:
        best = best_estimate(whole.routes, ceiling, estimator.is_bound, {own.code for own in warnings})
        warnings += best.warnings
    gaussian = [float(np.mean(own.gaussian_mi)) if own.gaussian_mi else np.nan for own in (whole, part) if own]
    series = pd.Series(pointwise, pd.Index(pairs.source_rows, name="row"), name="pointwise_mi")
    return Result(
        mi=mi,
        interval=(low, high),
        p_value=p_value,
        warnings=warnings,
        rows=len(pairs),
        conditional=part is not None,
        gaussian_mi=None if np.isnan(gaussian).any() else gaussian[0] - sum(gaussian[1:]),
        label_entropy=ceiling,
        true_mi=pairs.true_mi,
        normalized=normalized(mi, pairs.y),
        names=side_names(pairs),
        fold_estimates=[float(pointwise[fold.rows].mean()) for fold in whole.folds],
        precision=settings.precision,
        world_size=world_size(settings),
        steps=sum(sum(own.curves.steps[-1:]) for own in (whole, part) if own),
        seconds=seconds,
        health=whole.health,
        curves=whole.curves,
        scores=ScoreHistogram.of(by_row(whole.folds, "pointwise"), by_row(whole.folds, "mismatched")),
        pointwise=series.sort_index() if settings.evaluation.pointwise else None,
        critic=whole.critic,
        device=describe_device(local_device(settings)),
        estimator=estimator.name,
        is_bound=estimator.is_bound,
        best_estimate=best.estimate if best else None,
        best_interval=best.interval if best else None,
        winners=list(whole.winners),
    )


def _p_value(found: Estimate, t_test: float, pairs: Pairs, settings: Settings) -> float:
    p_value = rotation_p_value(found.folds, settings.seed)
    if not pairs.are_independent:  # rotations keep a design that repeats, such as before and after
        p_value = min(1.0, 2 * p_value, 2 * t_test)
    return joined_p_value(p_value, pairs, settings.seed) if settings.evaluation.permutation_test else p_value


_NOT_FINITE = (
    "The trained critic gave NaN on held-out rows. Look for extreme values in the data, or for an operation in your "
    "own encoder that fails on them."
)
