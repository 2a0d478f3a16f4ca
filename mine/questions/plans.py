"""The questions that a batch consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from mine.config.settings import Settings
from mine.data.build import Reader, build_pairs
from mine.data.columns import ColumnOptions, to_variable
from mine.data.settings import DataOptions
from mine.data.sources import Inputs, Selection
from mine.data.variables import Pairs, Variable
from mine.errors import InputError
from mine.io.frames import Column
from mine.io.lists import unpack
from mine.io.names import find
from mine.io.objects import array_source
from mine.questions.answers import Answers
from mine.reporting.names import short_names
from mine.result import Result

if TYPE_CHECKING:
    from mine.questions.picking import Picker


@dataclass(frozen=True)
class Question:
    name: str
    pairs: Callable[[], Pairs]  # reads the rows when their turn comes, so that a failure is this question's alone
    about: Mapping[str, object] = field(default_factory=dict)  # its own columns of the table, such as its lag


class Answered(NamedTuple):
    """By the questions' names."""

    results: dict[str, Result]
    data: dict[str, str]  # the fingerprints of their rows, unless the plan's own covers those


class Block(NamedTuple):
    """Questions that one device answers together. Those that it leaves out are then asked one by one."""

    questions: int
    answer: Callable[[], Answered]


@dataclass(frozen=True)
class Plan:
    questions: list[Question]
    title: str  # it names the target and the condition
    answers: type[Answers] = Answers  # which has their notes and their plot
    is_ranked: bool = True  # or else the answers stay in the order asked
    among: Sequence[str] = ()  # the columns, if each question is about two of them
    choose: Callable[["Picker"], list[Question]] | None = None  # if so, `questions` are only the first candidates
    fingerprint: Callable[[], str] = str  # of the data that the choice rests on
    blocks: Callable[[Settings], list[Block]] | None = None  # if the questions have a method of their own
    remarks: Sequence[str] = ()  # for the answers' notes

    @property
    def subjects(self) -> list[str]:
        """The columns, or else the questions, in the order asked."""
        return list(self.among) or [question.name for question in self.questions]


def title(subject: str, inputs: Inputs, *conditions: str) -> str:
    """`subject` may name {x} and {y}."""
    names = {role: short_names([*map(side.label, side.names)]) for role, side in inputs.selections.items()}
    conditions = (*conditions, *([names["given"]] if inputs.given else []))
    return subject.format_map(names) + (f", given {' and '.join(conditions)}" if conditions else "")


def plan_screen(inputs: Inputs, sets: dict[str, tuple[str, ...]] | None, options: DataOptions) -> Plan:
    x = inputs.x if sets else columns_if_one_matrix(inputs.x)
    labels = {x.label(name): name for name in x.names}
    chosen: dict[str, tuple[str, ...]] = {label: (label,) for label in labels}
    if sets:
        chosen = {name: find(wanted, list(labels), f"question.sets.{name}", "x") for name, wanted in sets.items()}
    selections = {name: replace(x, names=tuple(labels[label] for label in members)) for name, members in chosen.items()}
    if not selections:
        raise InputError("x has no columns. Give it at least one.")
    read = reading_once("y", "given")
    questions = [
        Question(name, partial(build_pairs, replace(inputs, x=columns), options, read=read))
        for name, columns in selections.items()
    ]
    return Plan(questions, title("Mutual information with {y}", inputs))


def reading_once(*sides: str) -> Reader:
    """For questions that share their rows and these sides' columns. Parsing text costs more than an answer."""
    known: dict[tuple[object, ...], Variable] = {}

    def read(columns: Sequence[Column], options: ColumnOptions) -> Variable:
        if options.side not in sides:
            return to_variable(columns, options)
        key = (options.side, *((column.name, column.parts) for column in columns))
        return known[key] if key in known else known.setdefault(key, to_variable(columns, options))

    return read


def columns_if_one_matrix(x: Selection) -> Selection:
    """To screen a single array (N, D) is to screen its columns."""
    if len(x.names) != 1 or not x.source.named:
        return x
    column, ragged = unpack(replace(x, rows=None).columns()[0])
    if len(column.shape) != 2 or ragged:
        return x
    source = array_source(column.values, x.source.title)
    return replace(x, source=source, names=source.names)


def kept_rows(inputs: Inputs, pairs: Pairs) -> np.ndarray:
    """Where the rows of `pairs` stand in the `inputs` that they were built from."""
    return (
        pairs.source_rows if inputs.x.rows is None else pd.Index(inputs.x.rows).get_indexer(pd.Index(pairs.source_rows))
    )
