"""A probe's answers: each layer's information about the label and, beside it, about the input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd
from matplotlib.figure import Figure

from mine.questions.answers import Answers
from mine.questions.plans import Plan
from mine.reporting.answer_table import estimate_cells
from mine.reporting.layer_plots import draw_layers
from mine.result import Result

_INPUT_COLUMNS = ["mi", "interval_low", "interval_high", "warnings", "error"]
_SHARE = "A share is of the label's entropy. For a numeric label it is the equivalent correlation."
_ABOUT_INPUT = (
    "Without noise, a layer's true MI with a continuous input is infinite. These bounds show how much of the input a "
    "critic can recover, and a fall is no proof of compression."
)


class LayerAnswers(Answers):
    @classmethod
    def of(cls, plan: Plan, results: Mapping[str, Result], errors: Mapping[str, str]) -> Self:
        """A question about the label has its layer's name. Those about the input are no tests for Holm."""
        of_label = [question for question in plan.questions if question.name == question.about["layer"]]
        answers = super().of(replace(plan, questions=of_label), results, errors)
        if not (of_input := plan.questions[len(of_label) :]):
            return answers
        inputs = Answers.of(replace(plan, questions=of_input), results, errors).table
        found = {layer: results[name] for name, layer in inputs[["question", "layer"]].to_numpy() if name in results}
        table = answers.table.join(inputs[_INPUT_COLUMNS].add_prefix("input_"))
        return replace(answers, table=table, input_results=found)

    @property
    def notes(self) -> list[str]:
        of_input = [*_rise(self.table, "input_", "input"), _ABOUT_INPUT] if "input_mi" in self.table else []
        return [*_rise(self.table, "", "label"), *of_input]

    def plot(self) -> Figure:
        return draw_layers(self.table, rises=bool(_rise(self.table, "", "label")))

    def _under_table(self) -> list[str]:
        lines = []
        if "input_mi" in self.table:
            width = max(map(len, ["layer", *self.table["layer"]]))
            lines += ["\nMutual information with the input", f"{'layer':<{width}}     nats  95% interval      notes"]
            lines += [_input_line(row, width) for row in self.table.to_dict("records")]
        return [*lines, *super()._under_table(), _SHARE]


def _input_line(row: Mapping[Any, Any], width: int) -> str:
    notes = row["input_error"] or row["input_warnings"]
    return f"{row['layer']:<{width}}  {estimate_cells(row, 'input_')}  {notes}".rstrip()


def _rise(table: pd.DataFrame, prefix: str, about: str) -> list[str]:
    """A note on the largest rise with depth, if the two intervals do not overlap."""
    low, high = table[f"{prefix}interval_low"], table[f"{prefix}interval_high"]
    gaps = (low - high.fillna(float("inf")).cummin().shift()).fillna(0)
    if not (gaps > 0).any():
        return []
    later = int(gaps.argmax())
    earlier, names = int(high.iloc[:later].argmin()), table["layer"]
    return [
        f"The bound on the information about the {about} rises from {names[earlier]!r} to {names[later]!r}. True MI "
        "cannot rise along a chain of layers, so the earlier one holds at least as much, in a form that is harder to "
        "read. The rise shows that the model makes it easier to extract, unless the later layer also has another "
        "source, such as a skip connection."
    ]
