"""Forward selection. Half of the rows pick the columns, and the other half measure what each pick adds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap
from typing import Self

import numpy as np
import pandas as pd

from mine.data.build import build_pairs, check_lengths, group_codes
from mine.data.describe import fingerprint
from mine.data.sample import sample_columns, spread
from mine.data.settings import DataOptions
from mine.data.sources import Inputs
from mine.data.tables import join, with_numbers
from mine.data.variables import Pairs, Table, Variable
from mine.errors import InputError
from mine.estimators.conditional.regression import Basis
from mine.io.limits import MIN_ROWS
from mine.questions.answers import Answers
from mine.questions.picking import Picker
from mine.questions.plans import Plan, Question, columns_if_one_matrix, kept_rows, reading_once, title
from mine.reporting.summary import SIGNIFICANCE
from mine.statistics.interactions import PAIRED_ROWS, PAIRED_WIDTH, features, leads, products

SHORTLIST, PAIRS = 12, 3  # columns, and pairs of columns, that are fitted in a round
SAMPLED_CELLS = 2**21  # rows times columns, from which those are chosen
NEAR_COPY = 0.95  # a rank correlation
HANDICAP = 0.02  # nats. A near copy adds no noise to a fit, so it would win wherever no column adds anything
_HALVES = (
    "Half of the rows were spent on choosing, so that the numbers, which are of the other half, are not flattered."
)


def plan_selection(inputs: Inputs, count: int, options: DataOptions, seed: int) -> Plan:
    inputs = replace(inputs, x=columns_if_one_matrix(inputs.x))
    choosing, measuring = (inputs.take(rows) for rows in _halves(inputs, options, seed))
    columns = {inputs.x.label(name): name for name in inputs.x.names}

    def together(*labels: str) -> Callable[[], Pairs]:
        return partial(_together, choosing, [columns[label] for label in labels], options)

    def beyond(labels: list[str], picked: list[str]) -> Callable[[], Pairs]:
        names, earlier = ([columns[label] for label in part] for part in (labels, picked))
        return partial(_gain, measuring, names, earlier, options)

    def choose(picker: Picker) -> list[Question]:
        lookout = _Lookout.of(choosing, columns, options)
        picked: list[str] = []
        while len(picked) < min(count, len(lookout.labels)):
            shortlist = lookout.shortlist(picked, has_room=len(picked) + 2 <= count)
            candidates = [Question(label, together(*picked, *tried)) for label, (tried, _) in shortlist.items()]
            handicaps = {
                name: shortlist[name][1] + HANDICAP * _holds_near_copy(one) for name, one in _usable(candidates)
            }
            if not handicaps:
                break
            picked.append(picker.best([one for one in candidates if one.name in handicaps], handicaps))
        if others := [label for label in lookout.labels if label not in picked]:
            picker.check(Question("the other columns", beyond(others, picked)))
        return [Question(label, beyond([label], picked[:at])) for at, label in enumerate(picked)]

    first = [Question(label, together(label)) for label in columns]
    heading = title("What each pick tells about {y}", inputs, "the picks above it")
    return Plan(first, heading, PickAnswers, is_ranked=False, choose=choose, fingerprint=partial(_fingerprint, first))


def _fingerprint(questions: list[Question]) -> str:
    return " ".join(fingerprint(pairs) for _, pairs in _usable(questions))


class PickAnswers(Answers):
    @property
    def notes(self) -> list[str]:
        return [_last_gain(self.table[self.table["error"] == ""]), *self.remarks, _HALVES]


def _last_gain(picks: pd.DataFrame) -> str:
    gaining = picks["question"][picks["p_adjusted"] < SIGNIFICANCE].tolist()
    if not gaining:
        return "No pick was found to add anything."
    is_last = gaining[-1] == picks["question"].iloc[-1]
    last = "The last pick still adds something." if is_last else f"Nothing more is added after {gaining[-1]!r}."
    is_late = gaining != picks["question"].head(len(gaining)).tolist()
    return last + " A pick that adds nothing by itself may matter together with a later one." * is_late


@dataclass(frozen=True)
class _Lookout:
    """Says which columns are worth a fit, from their `features` on a sample of the rows. A gap is a row of zeros."""

    labels: list[str]  # of the columns that can be read
    columns: np.ndarray  # (N, D, w)
    y: np.ndarray  # (N, w)
    given: Basis

    @classmethod
    def of(cls, inputs: Inputs, names: dict[str, str], options: DataOptions) -> Self:
        assert inputs.x.rows is not None
        rows = pd.Index(inputs.x.rows[spread(len(inputs.x.rows), max(PAIRED_ROWS, SAMPLED_CELLS // len(names)))])

        def placed(values: np.ndarray, pairs: Pairs) -> np.ndarray:
            return pd.DataFrame(values, pairs.source_rows).reindex(rows, fill_value=0).to_numpy(np.float32)

        read, found, fullest = reading_once("y", "given"), {}, None
        each = [
            Question(label, partial(build_pairs, _with_x(inputs, [name]), options, read=read))
            for label, name in names.items()
        ]
        for label, pairs in _usable(each):
            found[label] = placed(features(pairs.x), pairs)
            fullest = max(fullest or pairs, pairs, key=len)
        assert fullest is not None  # data that no question can use has been refused
        given = replace(Basis.of(np.zeros(len(rows), np.int64)), root=np.sqrt(placed(fullest.weights, fullest)))
        given = given.extended(placed(features(fullest.given), fullest)) if fullest.given else given
        return cls(list(found), np.stack(list(found.values()), 1), placed(features(fullest.y), fullest), given)

    def shortlist(self, picked: list[str], has_room: bool) -> dict[str, tuple[list[str], float]]:
        """By label: the columns to try in its name, and a handicap in nats. A pair's is its second column's half."""
        taken = [self.labels.index(label) for label in picked]
        few = [self.columns[:, at, :PAIRED_WIDTH] for at in taken]
        known = [*(self.columns[:, at] for at in taken), *starmap(products, pairwise(few))]
        model = self.given.extended(*known) if known else self.given
        scores, partners = leads(self.columns, taken, (model.root * model.residuals(self.y)).astype(np.float32))
        likeliest = np.sort(np.argsort(-scores, kind="stable")[: min(SHORTLIST, len(scores) - len(taken))])
        tried = {self.labels[at]: ([self.labels[at]], 0.0) for at in likeliest}
        for at in sorted(partners, key=lambda at: -partners[at][1])[: PAIRS * has_room]:
            partner, nats = partners[at]
            tried[self.labels[at]] = [self.labels[at], self.labels[partner]], nats / 2
        return tried


def _halves(inputs: Inputs, options: DataOptions, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups stay whole, and a series is cut in its middle."""
    rows = check_lengths({role: selection.columns() for role, selection in inputs.selections.items()})
    if rows < 2 * MIN_ROWS:
        raise InputError(
            f"Too few rows: there are {rows}, and a selection needs {MIN_ROWS} to pick and as many to measure."
        )
    unit = group_codes(inputs.groups.columns()) if inputs.groups else np.arange(rows)
    if inputs.groups or not options.in_time_order:
        unit = np.random.default_rng(seed).permutation(unit.max() + 1)[unit]
    return np.flatnonzero(2 * unit < unit.max()), np.flatnonzero(2 * unit >= unit.max())


def _with_x(inputs: Inputs, names: list[str]) -> Inputs:
    return replace(inputs, x=replace(inputs.x, names=tuple(names)))


def _together(inputs: Inputs, names: list[str], options: DataOptions) -> Pairs:
    """I(columns, given; y). The candidates of a round share all that would be subtracted from it."""
    pairs = build_pairs(_with_x(inputs, names), options)
    return replace(pairs, x=join(_table(pairs.x), _table(pairs.given)), given=None) if pairs.given else pairs


def _gain(inputs: Inputs, names: list[str], picked: list[str], options: DataOptions) -> Pairs:
    """I(these columns; y | the picked ones, given), on the rows that have them all."""
    whole = build_pairs(_with_x(inputs, [*picked, *names]), options)
    if not picked:
        return whole
    complete = inputs.take(kept_rows(inputs, whole))
    last, earlier = (build_pairs(_with_x(complete, part), options).x for part in (names, picked))
    return replace(whole, x=last, given=join(_table(earlier), _table(whole.given)) if whole.given else _table(earlier))


def _table(variable: Variable) -> Table:
    if not isinstance(variable, Table):
        raise InputError("Selection joins columns, and cannot join images or sequences. Set data.x_kind=table.")
    return with_numbers(variable)


def _usable(questions: list[Question]) -> Iterator[tuple[str, Pairs]]:
    for question in questions:
        with suppress(InputError):  # such as an empty column, which is never picked
            yield question.name, question.pairs()


def _holds_near_copy(pairs: Pairs) -> bool:
    ranks = [column.ranks for column in sample_columns(pairs) if column.side == "x"]
    return len(ranks) > 1 and bool(np.abs(np.triu(np.corrcoef(ranks), 1)).max() > NEAR_COPY)
