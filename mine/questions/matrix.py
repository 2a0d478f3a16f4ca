"""All pairs of a table's columns."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from math import comb

import pandas as pd
from matplotlib.figure import Figure

from mine.data.build import build_pairs
from mine.data.settings import DataOptions
from mine.data.sources import Inputs
from mine.errors import InputError
from mine.questions.answers import Answers
from mine.questions.plans import Plan, Question, columns_if_one_matrix, reading_once, title
from mine.reporting.matrix_plot import draw_matrix
from mine.reporting.summary import SIGNIFICANCE

MAX_COLUMNS = 500  # each of their 124,750 answers is held in memory


def plan_matrix(inputs: Inputs, options: DataOptions) -> Plan:
    """Of x's columns."""
    table = columns_if_one_matrix(inputs.x)
    if (count := len(table.names)) < 2:
        raise InputError(f"A matrix needs at least two columns, and there {'is one' if count else 'are none'}.")
    if count > MAX_COLUMNS:
        raise InputError(
            f"{count:,} columns make {comb(count, 2):,} pairs, and a matrix takes at most {MAX_COLUMNS} columns. "
            "Choose fewer, or screen them all against one."
        )
    columns, read = {table.label(name): replace(table, names=(name,)) for name in table.names}, reading_once("x", "y")
    questions = [
        Question(f"{a} ~ {b}", partial(build_pairs, replace(inputs, x=x, y=y), options, read=read), {"x": a, "y": b})
        for (a, x), (b, y) in combinations(columns.items(), 2)
    ]
    if len({question.name for question in questions}) < len(questions):
        raise InputError("Two pairs of columns have one name, since some columns have ' ~ ' in theirs. Rename those.")
    return Plan(questions, title("Mutual information of each pair of columns", inputs), PairAnswers, among=[*columns])


class PairAnswers(Answers):
    def square(self, column: str = "mi") -> pd.DataFrame:
        half = self.table.pivot(index="x", columns="y", values=column).astype(float)
        half = half.reindex(index=self.subjects, columns=self.subjects).rename_axis(index=None, columns=None)
        return half.fillna(half.T)

    def plot(self) -> Figure:
        return draw_matrix(self.square(), self.square("p_adjusted") < SIGNIFICANCE, self.title)
