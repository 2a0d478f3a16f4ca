"""From the estimators' held-out scores to a result: the number, its interval, the test and the best estimate."""

import math
from functools import reduce

import numpy as np
import pandas as pd

from mine.data.variables import Pairs
from mine.estimators.base import Estimate
from mine.estimators.conditional.difference import Terms
from mine.estimators.conditional.explain import Explained
from mine.estimators.cross_fit import is_constant
from mine.estimators.limits import row_values
from mine.health.summaries import joined
from mine.reporting.names import side_names
from mine.reporting.summary import SIGNIFICANCE
from mine.result import Result
from mine.statistics.best import UNDRAWN, Bracket, best_of
from mine.statistics.bound import by_row
from mine.statistics.conditional import SPENT
from mine.statistics.diagnostics import ScoreHistogram
from mine.statistics.entropy import capped, entropy_ceiling, normalized, true_entropy
from mine.statistics.inference import RESOLVED, StandardError, lead_over_rotations, rotation_p_value, units
from mine.statistics.permutation import joined_p_value
from mine.statistics.verdict import agreed, best_range, hidden
from mine.statistics.warnings import SLIGHT, scarcity, shortfall


def conclude(
    pairs: Pairs, source_rows: np.ndarray, found: Terms, explained: Explained | None, was_checked: bool, seed: int
) -> Result:
    """The first estimate of each term gives `mi`. A bound that nothing `was_checked` against gets no best estimate.

    `source_rows` are the user's rows. With weights, `pairs` holds copies of them.
    """
    terms = [term for term in (found.larger, found.smaller) if term]
    firsts, unit, rows = [estimates[0] for estimates in terms], units(pairs), len(pairs)
    first, is_weighted = firsts[0], pairs.source_weights is not None
    pointwise, influence = (
        reduce(np.subtract, [by_row(term.folds, name, rows) for term in firsts]) for name in ("pointwise", "influence")
    )
    truth = None
    if was_checked or not first.is_bound:
        truth = reduce(Bracket.less, [best_of([one.bracket(unit) for one in term]) for term in terms])
    if explained and truth:  # what the smaller term's bound misses would pass for information
        pointwise = pointwise - max(0.0, pointwise.mean() - max(truth.estimate, 0.0))
    raw, error = float(pointwise.mean()), StandardError(influence, unit)
    if explained:  # a difference may be slightly too high
        p_value = min(explained.p_value, error.p_value(raw - SLIGHT / 2) / (1 - SPENT))
    elif is_weighted:
        p_value = error.p_value(lead_over_rotations(first.folds) if first.folds[0].rotations else raw)
    else:
        p_value = _p_value(first, error.p_value(raw), pairs, seed)
    ceiling = entropy_ceiling(pairs.x, pairs.y)
    interval = (0.0, 0.0) if is_constant(pairs) else agreed(raw, error.reach, p_value, rows)
    mi, low, high = capped(ceiling, raw, *interval)

    warnings = [*pairs.notices, *first.warned(firsts[-1].warnings).warnings, *(explained.warnings if explained else ())]
    warnings += scarcity(error.effective_units, pairs.effective_rows, is_weighted)
    best, best_interval = None, None
    if truth:
        truth = truth.unblurred(found.blur, unit) if found.blur and p_value < SIGNIFICANCE else truth
        if explained:  # the model of `given` leaves a share undrawn too
            truth = truth._replace(top=truth.top + UNDRAWN * max(truth.estimate, 0.0))
        columns = sum(row_values(side) for side in (pairs.x, pairs.y))
        unseen = 0.0 if is_constant(pairs) else hidden(columns, pairs.effective_rows, error.effective_units)
        if is_weighted:  # the heavy rows are few, so a fit learns least where it counts most
            truth = truth._replace(top=truth.top + unseen)
        ceilings = true_entropy(pairs.x, pairs.y, unit)
        best, best_interval = best_range(truth, truth.reach(unit), p_value, rows, unseen, ceilings)
        warnings += shortfall(
            mi if first.is_bound and not explained else best, best, truth.doubt * math.isinf(best_interval[1])
        )

    by_source_row = pd.Series(pointwise, name="pointwise_mi").groupby(pairs.source_rows)
    gaussian = [float(np.mean(term.gaussian_mi)) if term.gaussian_mi else math.nan for term in firsts]
    return Result(
        mi=mi,
        interval=(low, high),
        p_value=p_value,
        best_estimate=best,
        best_interval=best_interval,
        warnings=warnings,
        rows=len(source_rows),
        conditional=explained is not None,
        is_bound=first.is_bound,
        gaussian_mi=None if np.isnan(gaussian).any() else gaussian[0] - sum(gaussian[1:]),
        label_entropy=ceiling,
        true_mi=pairs.true_mi,
        normalized=normalized(mi, pairs.y),
        names=side_names(pairs),
        fold_estimates=[float(pointwise[fold.rows].mean()) for fold in first.folds],
        steps=sum(sum(term.curves.steps[-1:]) for term in firsts),
        health=joined([term.health for term in firsts]) if explained else first.health,
        curves=first.curves,
        scores=ScoreHistogram.of(by_row(first.folds, "pointwise", rows), by_row(first.folds, "mismatched", rows)),
        pointwise=by_source_row.mean().reindex(pd.Index(np.sort(source_rows), name="row")),
        # A weighted row's copies would pass for a class, and be saved.
        critic=None if explained or is_weighted else first.critic,
        winners=list(first.winners),
        influence=_by_source_row(influence, unit, pairs.source_rows),
    )


def _by_source_row(influence: np.ndarray, unit: np.ndarray, source_rows: np.ndarray) -> pd.DataFrame:
    rows, first, original = np.unique(source_rows, return_index=True, return_inverse=True)
    shares = np.bincount(original, influence - influence.mean()) / len(influence)
    columns = {"influence": shares.astype(np.float32), "unit": unit[first].astype(np.int32)}
    return pd.DataFrame(columns, pd.Index(rows, name="row"))


def _p_value(found: Estimate, t_test: float, pairs: Pairs, seed: int) -> float:
    p_value = rotation_p_value(found.folds, seed) if found.folds[0].rotations else t_test
    if p_value <= RESOLVED:  # a correction for many questions needs more digits
        p_value = min(p_value, t_test)
    if not pairs.are_independent:  # rotations keep a design that repeats, such as before and after
        p_value = min(1.0, 2 * p_value, 2 * t_test)
    return p_value if found.is_of_encoding else joined_p_value(p_value, pairs, seed)
