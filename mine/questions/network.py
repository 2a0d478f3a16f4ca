"""The directed links among many series: I(source[t - lag]; target[t] | the rest of the past of all)."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import product
from typing import Self

import numpy as np
from matplotlib.figure import Figure

from mine import pipeline
from mine.cluster.ranks import ALONE
from mine.config.questions import Network
from mine.config.settings import Settings
from mine.data.build import with_time_gap
from mine.data.describe import fingerprint
from mine.data.gaps import pairs_at
from mine.data.settings import DataOptions
from mine.data.sources import Inputs, Selection
from mine.data.tables import columns_of, join
from mine.data.variables import Pairs, Table
from mine.errors import InputError
from mine.estimators.conditional.parents import Parents, Past, find_parents
from mine.estimators.conditional.regression import WIDTH, Basis, Regressors, select_terms, tamed
from mine.io.limits import MIN_ROWS
from mine.questions.answers import Answers, holm
from mine.questions.lags import lagged_rows, table_at, with_past
from mine.questions.plans import Answered, Block, Plan, Question, columns_if_one_matrix, title
from mine.reporting.network_plot import draw_network
from mine.reporting.summary import SIGNIFICANCE
from mine.result import Result
from mine.statistics.columns import common_classes, leading, standardised
from mine.statistics.conditional import TINY
from mine.statistics.interactions import PAIRED_WIDTH, features

MAX_SERIES, MAX_CANDIDATES, MAX_CELLS = 100, 500, 2**24  # series; times the lags; times the rows
_ONLY_SEEN = "A driver that is not among the series, or that acts within one step, can pass for a link."
OLDER = 5  # steps beyond the last lag, at which another series can still be given


def plan_network(inputs: Inputs, question: Network, options: DataOptions, index: Selection | None) -> Plan:
    """Of x's columns."""
    table, lags = columns_if_one_matrix(inputs.x), question.values()
    _check_series(len(table.names), len(lags))
    options = options.model_copy(update={"x_kind": "table", "y_kind": "table"})
    spacing = lagged_rows(replace(inputs, x=table, y=table), question, options, index)
    step = spacing.timeline.usual_step
    steps = [count for count in range(1, WIDTH) if np.abs(np.subtract(spacing.amounts, count * step)).min() >= step / 2]
    partners = [*(spacing.later(-amount) for amount in spacing.amounts), *map(spacing.steps_back, steps)]
    whole, clock, moments = with_past(spacing.inputs, spacing.options, spacing.clock, partners)
    moments = moments[:, (moments[: 1 + len(lags)] >= 0).all(0)]
    reaches = np.r_[0, np.divide(spacing.amounts, step), steps]
    for nearer, older in zip((order := reaches.argsort())[1:], order[2:], strict=False):
        moments[older] = np.where(moments[older] < 0, moments[nearer], moments[older])  # an absent value costs no row
    moments = np.where(moments < 0, moments[1], moments)

    assert isinstance(whole.x, Table)
    series = columns_of(whole.x)
    _check_series(len(series), len(lags))
    _check_rows(len(series) * len(lags), moments.shape[1])
    present = replace(pairs_at(whole, moments[0]), clock=clock[moments[0]])
    given = [one for one in columns_of(whole.given).values() if one.numeric_names] if whole.given else []
    network = _Network([*series.values(), *given], len(series), present, moments, reaches, len(lags), spacing.options)
    _check_distinct(series, clock)

    names, by_target = list(series), []
    for target in range(len(names)):
        by_target.append(
            {
                at: Question(
                    f"{names[source]} → {names[target]}, lag {spacing.names[lag]}",
                    partial(network.link, target, at),
                    {"source": names[source], "target": names[target], "lag": lags[lag]},
                )
                for at, (source, lag) in enumerate(product(range(len(names)), range(len(lags))))
                if source != target
            }
        )

    def blocks(settings: Settings) -> list[Block]:
        return [Block(len(asked), partial(_answer, network, at, asked, settings)) for at, asked in enumerate(by_target)]

    questions = [asked[at] for at in range(len(names) * len(lags)) for asked in by_target if at in asked]
    heading = title("Links among the series", inputs, "the rest of their past")
    data = partial(_fingerprint, whole, clock, moments)
    return Plan(questions, heading, LinkAnswers, among=names, fingerprint=data, blocks=blocks)


class LinkAnswers(Answers):
    @classmethod
    def of(cls, plan: Plan, results: Mapping[str, Result], errors: Mapping[str, str]) -> Self:
        """The correction is over all that were tried, and only those found are kept."""
        tried = super().of(plan, results, errors)
        table = tried.table[tried.table["p_adjusted"] < SIGNIFICANCE].reset_index(drop=True)
        return replace(tried, table=table, results={name: results[name] for name in table["question"]})

    @property
    def notes(self) -> list[str]:
        return [_ONLY_SEEN if len(self.table) else "No link was found."]

    def plot(self) -> Figure:
        return draw_network(self.table, self.subjects, self.title)


def _check_series(count: int, lags: int) -> None:
    if count < 2:
        raise InputError("A network needs at least two series that vary. Pass a table with a column for each.")
    if count > MAX_SERIES or count * lags > MAX_CANDIDATES:
        raise InputError(
            f"There are {count:,} series and {lags:,} lags, and a network takes at most {MAX_SERIES} series, and "
            f"{MAX_CANDIDATES} series times lags. Choose fewer of either."
        )


def _check_rows(candidates: int, rows: int) -> None:
    if rows < (needed := 2 * candidates + 2 * MIN_ROWS):
        raise InputError(
            f"Too few rows: {rows:,} are complete at every lag, and these series and lags need {needed:,}. Use fewer "
            "of them, leave out series with many gaps, and choose lags that are multiples of the step between rows."
        )
    if rows * candidates > MAX_CELLS:
        raise InputError(
            f"There are {rows:,} rows, and these series and lags allow {MAX_CELLS // candidates:,}. Use fewer of them, "
            "or a part of the recording."
        )


def _check_distinct(series: dict[str, Table], clock: np.ndarray) -> None:
    """Given the others, such a series tells nothing, and it hides their links too."""
    raw = [np.c_[table.numeric[:], table.codes] for table in series.values()]
    left = np.linalg.qr(standardised(np.hstack([clock, *raw]))).R.diagonal()[1:] ** 2 / len(clock)
    for (name, table), share in zip(series.items(), left, strict=True):
        if table.date_names or share < TINY:
            raise InputError(
                f"{name!r} is the time, or a weighted sum of other series, so their links cannot be told apart. Leave "
                "it out. If it is the time, name it with data.time, or time= in Python."
            )


def _fingerprint(whole: Pairs, clock: np.ndarray, moments: np.ndarray) -> str:
    return fingerprint(whole) + hashlib.sha256(clock.tobytes() + moments.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class _Network:
    series: list[Table]  # of all complete rows: the network's, and then the numbers that are given
    count: int  # of the network's
    present: Pairs  # the n rows that have every lag
    moments: np.ndarray  # (moments, n): where those rows are, their partners at each lag, and those at other steps
    reaches: np.ndarray  # (moments,): how many steps back each is
    lags: int
    options: DataOptions
    found: dict[int, Parents] = field(default_factory=dict)

    def candidates(self, target: int) -> list[tuple[int, int]]:
        """Each is a series and a moment. Those asked about come first, and the target's memory reaches furthest."""
        asked = list(product(range(self.count), range(1, 1 + self.lags)))
        reach = self.reaches[self.lags] + OLDER
        return asked + [
            (series, moment)
            for series, moment in product(range(len(self.series)), range(1, len(self.moments)))
            if (series >= self.count or moment > self.lags) and (series == target or self.reaches[moment] <= reach)
        ]

    def parents(self, target: int) -> Parents:
        if target not in self.found:
            series, moments = np.array(self.candidates(target)).T
            past = Past(self.terms, series, self.moments[moments], self.count * self.lags, *self._given)
            values = self.terms[target, self.moments[0]]
            values = values[:, 1 : 1 + PAIRED_WIDTH] if self.series[target].is_label else values[:, :1]
            self.found[target] = find_parents(past, values[:, values.any(0)])
        return self.found[target]

    def link(self, target: int, candidate: int) -> Pairs:
        """The other parents stand for the rest of the past."""
        candidates = self.candidates(target)
        others = [candidates[parent] for parent in self.parents(target).chosen if parent != candidate]
        given = [self._at(*other) for other in others or [(target, 1)]]
        given += [table_at(self.present.given, np.arange(len(self.present)))] if self.present.given else []
        pairs = replace(
            self.present, x=self._at(*candidates[candidate]), y=self._at(target, 0), given=reduce(join, given)
        )
        return with_time_gap(pairs, self.options)

    def _at(self, series: int, moment: int) -> Table:
        return table_at(self.series[series], self.moments[moment])

    @cached_property
    def terms(self) -> np.ndarray:
        curves = list(map(features, self.series))
        lines = [
            one[:, :1] if table.is_label else tamed(table.numeric[:].astype(float))
            for table, one in zip(self.series, curves, strict=True)
        ]
        return np.concatenate([lines, curves], 2)

    @cached_property
    def _given(self) -> tuple[Basis, Regressors]:
        pairs, rows = self.present, np.arange(len(self.present))
        codes = sorted([0 * rows, *(pairs.given.codes.T if pairs.given else ())], key=np.max)
        basis = Basis.of(np.unique_inverse(codes.pop()).inverse_indices)
        assert pairs.clock is not None
        numbers = np.hstack([standardised(pairs.clock), self.terms[self.count :, self.moments[0], 0].T])
        classes = common_classes(np.column_stack([0 * rows, *codes]))[:, 1:]
        units = rows // math.isqrt(len(rows)) if pairs.groups is None else pairs.groups
        given = Regressors(numbers, classes, np.hstack([numbers, classes]), units, pairs.groups is None)
        basis = replace(basis, root=np.sqrt(pairs.weights / pairs.weights.mean())[:, None])
        # Seasons are sought before any past is given, which would mimic them. Two moments show both of a wave's phases.
        values = np.hstack([self.terms[: self.count, self.moments[at], 0].T for at in (0, self.lags)])
        seasons = select_terms(basis, given, leading(values, WIDTH)).clear
        return basis, given._replace(lines=np.hstack([given.lines, seasons]))


def _answer(network: _Network, target: int, asked: dict[int, Question], settings: Settings) -> Answered:
    """Only a candidate that stands out among this target's can do so among all, so no other is estimated."""
    p_values, results = network.parents(target).p_values[list(asked)], {}
    quiet = settings.model_copy(update={"progress": False})
    for (candidate, question), p_value, adjusted in zip(asked.items(), p_values, holm(p_values), strict=True):
        result = pipeline.run(network.link(target, candidate), quiet, ranks=ALONE) if adjusted < SIGNIFICANCE else None
        results[question.name] = replace(result or _only_tested(network.present), p_value=float(p_value))
    return Answered(results, {})


def _only_tested(pairs: Pairs) -> Result:
    """It serves the correction, and is never shown."""
    return Result.without_training(
        mi=0.0, interval=(0.0, 0.0), p_value=1.0, warnings=[], rows=len(pairs), conditional=True
    )
