"""The answers to a batch of questions: one table, one plot."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import false_discovery_control

from mine.errors import InputError
from mine.files import write_atomically
from mine.jobs.folder import TABLE_FILE
from mine.reporting.answer_plots import draw
from mine.reporting.answer_table import safe_csv, table_lines
from mine.reporting.summary import SIGNIFICANCE, wrapped
from mine.result import Result

if TYPE_CHECKING:
    from mine.questions.plans import Plan

_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["mi", "interval_low", "interval_high", "p_value", "p_adjusted"], float),
    "rows": "Int64",
    "warnings": str,
    "error": str,
    **dict.fromkeys(["normalized", "best_estimate", "best_interval_low", "best_interval_high", "q_value"], float),
}
MOST_LINES = 60  # of a ranking in print


@dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """`table` has a row for each question, and `results` the whole Result of each that was answered.

    For a probe, those are about the label, and `input_results` has each layer's Result about the input.
    """

    table: pd.DataFrame
    results: dict[str, Result]
    _: KW_ONLY
    title: str = "Mutual information with y"
    is_ranked: bool = True
    input_results: dict[str, Result] = field(default_factory=dict)
    subjects: list[str] = field(default_factory=list)  # the columns or the questions, in the order given
    remarks: Sequence[str] = ()  # for the notes, on what the table does not hold
    tests: int = 0  # that the p-values are adjusted for

    @classmethod
    def of(cls, plan: "Plan", results: Mapping[str, Result], errors: Mapping[str, str]) -> Self:
        """`results` and `errors` go by the questions' names."""
        asked = pd.DataFrame({"question": question.name, **question.about} for question in plan.questions)
        found = {name: results[name] for name in asked["question"] if name in results}
        rows = [{"error": errors.get(name, ""), **_cells(found.get(name))} for name in asked["question"]]
        table = _adjusted(asked.join(pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)))
        return cls(
            table.sort_values("mi", ascending=False, kind="stable", ignore_index=True) if plan.is_ranked else table,
            found,
            title=plan.title,
            is_ranked=plan.is_ranked,
            subjects=plan.subjects,
            remarks=plan.remarks,
            tests=len(found),
        )

    def square(self, column: str = "mi") -> pd.DataFrame:
        """Of a matrix: one of the table's numbers, columns by columns. The diagonal and failed pairs are NaN."""
        raise InputError("Only the answers of mine.matrix make a square. These are in .table.")

    @property
    def notes(self) -> list[str]:
        """What to know before reading the table."""
        return list(self.remarks)

    def plot(self) -> Figure:
        return draw(self.table, self.title, self._has_best_guess)

    def write(self, folder: Path) -> list[Path]:
        """Writes the table last, so that it vouches for the plot."""
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        contents = {"questions.png": picture.getvalue(), TABLE_FILE: safe_csv(self.table)}
        for name, content in contents.items():
            write_atomically(folder / name, content)
        return [folder / name for name in contents]

    @property
    def _has_best_guess(self) -> bool:
        return {result.best_estimate is not None for result in self.results.values()} == {True}

    def _under_table(self) -> list[str]:
        return [f"\np-values are adjusted for {self.tests:,} tests by Holm's method."]

    def __repr__(self) -> str:
        answered, failed = (self.table[self.table["error"].ne("") == flag] for flag in (False, True))
        shown = answered.head(MOST_LINES) if self.is_ranked else answered
        conditional = [self.results[name].conditional for name in shown["question"]]
        lines = [self.title, *table_lines(shown.assign(conditional=conditional), self._has_best_guess)]
        if len(shown) < len(answered):
            found, likely = ((answered[name] < SIGNIFICANCE).sum() for name in ("p_adjusted", "q_value"))
            lines.append(
                f"… and {len(answered) - len(shown):,} more in the table. In all, {found:,} have an adjusted p-value "
                f"under {SIGNIFICANCE}, and {likely:,} a q-value."
            )
        lines += self._under_table()
        if self._has_best_guess:
            is_bound = all(result.is_bound and not result.conditional for result in self.results.values())
            lines.append(
                "The nats are lower bounds. " * is_bound + "A best guess aims at the truth, with no guarantee."
            )
        warnings = {notice.code: (name, notice) for name, found in self.results.items() for notice in found.warnings}
        warned = [f"Warning [{code}], as for {name!r}: {notice.message}" for code, (name, notice) in warnings.items()]
        failures = [f"Failed: {row.question!r}. {row.error}" for row in failed.head(MOST_LINES).itertuples()]
        failures += [f"… and {len(failed) - MOST_LINES:,} more failed."] * (len(failed) > MOST_LINES)
        return "\n".join([*lines, *map(wrapped, [*self.notes, *warned, *failures])])


def _adjusted(table: pd.DataFrame) -> pd.DataFrame:
    answered = table["p_value"].dropna()
    q_values = pd.Series(false_discovery_control(answered) if len(answered) else (), answered.index, float)
    return table.assign(p_adjusted=holm(table["p_value"].to_numpy()), q_value=q_values)


def _cells(result: Result | None) -> dict[str, object]:
    if result is None:
        return {"warnings": ""}
    codes = " ".join(dict.fromkeys(notice.code for notice in result.warnings))
    best_high = result.best_interval[1] if result.best_interval else None  # `metrics` leaves out an open top
    cells = {"rows": result.rows, "warnings": codes, "normalized": result.normalized, "best_interval_high": best_high}
    return {**result.metrics(), **cells}


def holm(p_values: np.ndarray) -> np.ndarray:
    """p₍ᵢ₎ becomes maxⱼ≤ᵢ (m - j + 1) p₍ⱼ₎, which bounds the chance of any false alarm, however the tests depend.

    NaN stays NaN, and is not counted in m.
    """
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
