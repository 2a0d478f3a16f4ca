"""The answers for a model's layers: one table in depth order, and its reading."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd

from mine.questions.answers import Answers, collect
from mine.questions.plans import Question
from mine.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INPUT_COLUMNS = ["mi", "interval_low", "interval_high", "warnings", "error"]
ABOUT_INPUT = (
    "Without noise, a layer's true MI with a continuous input is infinite. These bounds show how much of the input a "
    "critic can recover, and a fall is no proof of compression."
)


@dataclass(frozen=True, eq=False, repr=False)
class LayerAnswers(Answers):
    """`results` holds each layer's Result for the label, and `input_results` that for the input, if it was asked."""

    input_results: dict[str, Result]

    @property
    def notes(self) -> list[str]:
        """What to know before reading the table."""
        notes = _rise(self.table, "", "label")
        return [*notes, *_rise(self.table, "input_", "input"), ABOUT_INPUT] if "input_mi" in self.table else notes

    def plot(self) -> "Figure":
        from mine.probing.plots import draw  # matplotlib is slow to load

        return draw(self.table, rises=bool(_rise(self.table, "", "label")))

    def __repr__(self) -> str:
        parts = ["About the label, in depth order:", super().__repr__()]
        if "input_mi" in self.table:
            width = self.table["layer"].str.len().max()
            line = "{layer:<{width}}  {input_mi:7.3f}  {input_interval_low:6.3f} to {input_interval_high:6.3f}  "
            parts.append("\nAbout the input:")
            for row in self.table.to_dict("records"):
                remark = row["input_error"] or row["input_warnings"]
                parts.append((line.format_map({**row, "width": width}) + remark).rstrip())
        return "\n".join([*parts, *(f"\nNote: {note}" for note in self.notes)])


def by_layer(answers: Answers, of_label: list[Question], of_input: list[Question]) -> LayerAnswers:
    """Both lists are in depth order. p-values are adjusted over the questions about the label alone."""
    errors = dict(zip(answers.table["question"], answers.table["error"], strict=True))
    layers = [question.name for question in of_label]

    def part(questions: list[Question]) -> tuple[pd.DataFrame, dict[str, Result]]:
        names = dict(zip(layers, (question.name for question in questions), strict=True))
        results = {layer: answers.results[name] for layer, name in names.items() if name in answers.results}
        renamed = [replace(question, name=layer) for layer, question in zip(layers, questions, strict=True)]
        table = collect(renamed, results, {layer: errors[name] for layer, name in names.items()}).table
        return table.set_index("question").loc[layers].reset_index(), results

    table, results = part(of_label)
    table.insert(1, "layer", layers)
    if not of_input:
        return LayerAnswers(table, results, {})
    input_table, input_results = part(of_input)
    return LayerAnswers(table.join(input_table[INPUT_COLUMNS].add_prefix("input_")), results, input_results)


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
