"""The answers to a batch of questions: one table, one plot."""

import io
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mine.files import write_atomically
from mine.questions.plans import Plan, Question
from mine.reporting.summary import AT_LEAST, MEASURABLE, span
from mine.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.05  # of significance
_NUMBERS = ["mi", "interval_low", "interval_high", "p_value"]
_LATER = ["normalized", "best_estimate", "best_interval_low", "best_interval_high"]  # last, so that no column moves
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """`table` has a row for each question, and `results` the whole Result of each that was answered."""

    table: pd.DataFrame
    results: dict[str, Result]
    _: KW_ONLY
    title: str = Plan.title
    is_selection: bool = False

    def plot(self) -> "Figure":
        from mine.questions.plots import draw  # matplotlib is slow to load

        return draw(self.table, self.title, LEVEL, self._has_best_guess)

    @property
    def _has_best_guess(self) -> bool:
        return {own.best_estimate is not None and not own.conditional for own in self.results.values()} == {True}

    def write(self, folder: Path) -> list[Path]:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        contents = {"questions.png": picture.getvalue(), "questions.csv": _safe_csv(self.table)}
        for name, content in contents.items():
            write_atomically(folder / name, content)
        return [folder / name for name in contents]

    def __repr__(self) -> str:
        answered, failed = (self.table[self.table["error"].ne("") == flag] for flag in (False, True))
        width = max(len("question"), *map(len, answered["question"]))
        best = "  best guess  likely range    " * self._has_best_guess
        lines = [self.title, f"{'question':<{width}}     nats  95% interval    {best}  normalized  p adjusted  notes"]
        lines += [_line(row, width, self._has_best_guess) for row in answered.to_dict("records")]
        lines.append(f"\np-values are adjusted for {len(answered):,} tests by Holm's method.")
        if self._has_best_guess:
            is_bound = all(result.is_bound for result in self.results.values())
            lines.append(
                "The nats are lower bounds. " * is_bound + "A best guess aims at the truth, with no guarantee."
            )
        lines += [_last_gain(answered)] if self.is_selection else []
        warnings = {notice.code: (name, notice) for name, found in self.results.items() for notice in found.warnings}
        lines += [f"Warning [{code}], as for {name!r}: {notice.message}" for code, (name, notice) in warnings.items()]
        return "\n".join([*lines, *(f"Failed: {row.question!r}. {row.error}" for row in failed.itertuples())])


def _last_gain(picks: pd.DataFrame) -> str:
    gaining = picks["question"][picks["p_adjusted"] < LEVEL].tolist()
    if not gaining:
        return "No pick was found to add anything."
    is_last = gaining[-1] == picks["question"].iloc[-1]
    return "The last pick still adds something." if is_last else f"Nothing more is added after {gaining[-1]!r}."


def _line(row: Mapping[Any, Any], width: int, has_best_guess: bool) -> str:
    readings = {
        "none found": row["p_adjusted"] >= LEVEL,
        "found, but too little to measure": row["mi"] < MEASURABLE,
        "at least": bool(AT_LEAST.intersection(row["warnings"].split())),
    }
    reading = next((words for words, holds in readings.items() if holds), "")
    notes = ", ".join(filter(None, [reading, *row["warnings"].split()]))
    cells = [f"{row['question']:<{width}}", "{mi:7.3f}  {interval_low:6.3f} to {interval_high:6.3f}".format_map(row)]
    if has_best_guess:
        cells.append(f"{row['best_estimate']:10.3f}  {span(row['best_interval_low'], row['best_interval_high']):<16}")
    return "  ".join([*cells, "{normalized:10.3f}  {p_adjusted:10.2g}".format_map(row), notes]).rstrip()


def collect(
    questions: list[Question], results: dict[str, Result], errors: dict[str, str], plan: Plan | None = None
) -> Answers:
    """Lags and picks stay in order; other questions are ranked."""
    plan = plan or Plan(questions)
    table = pd.DataFrame([_row(question.name, results.get(question.name)) for question in questions])
    table.insert(len(_NUMBERS) + 1, "p_adjusted", holm(table["p_value"].to_numpy()))
    table["error"] = [errors.get(question.name, "") for question in questions]
    table["rows"] = table["rows"].astype("Int64")
    for name in _LATER:
        table[name] = table.pop(name).astype(float)
    if questions[0].lag is not None:
        table.insert(1, "lag", pd.Series([question.lag for question in questions]))
    elif not plan.choose:
        table = table.sort_values("mi", ascending=False, kind="stable", ignore_index=True)
    return Answers(table, results, title=plan.title, is_selection=plan.choose is not None)


def _row(name: str, result: Result | None) -> dict[str, object]:
    values = result.metrics() if result else dict.fromkeys(_NUMBERS, np.nan)
    codes = " ".join(dict.fromkeys(notice.code for notice in result.warnings)) if result else ""
    numbers = {key: values[key] for key in _NUMBERS}
    later = (result.normalized, result.best_estimate, *(result.best_interval or ())) if result else ()
    rows = result.rows if result else None
    return {"question": name, **numbers, "rows": rows, "warnings": codes, **dict(zip_longest(_LATER, later))}


def holm(p_values: np.ndarray) -> np.ndarray:
    """p₍ᵢ₎ becomes maxⱼ≤ᵢ (m - j + 1) p₍ⱼ₎, which bounds the chance of any false alarm, however the tests depend.

    NaN stays NaN, and is not counted in m.
    """
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _safe_csv(table: pd.DataFrame) -> bytes:
    """A spreadsheet would run a column name such as =cmd(), unless an apostrophe marks it as text."""

    def as_text(cell: str) -> str:
        return "'" + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell

    safe = table.assign(question=table["question"].map(as_text), error=table["error"].map(as_text))
    return safe.to_csv(index=False, lineterminator="\r\n").encode(errors="backslashreplace")
