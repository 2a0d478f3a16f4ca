"""How a run is labelled in MLflow: its question, its dataset and its description. Plain values, for the record."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mine.data.variables import Pairs, Table, Texts, Variable
from mine.tracking.origin import Origin

DESCRIPTION_TAG, QUESTION_TAG, SWEPT_TAG, WARNINGS_TAG = "mlflow.note.content", "question", "mine.swept", "warnings"
LONGEST_SIDE = 40  # characters; a name must fit a cell of the table of runs
MOST_SCHEMA_COLUMNS = 500  # of each side; every search of runs loads their datasets' schemas


def question(pairs: Pairs, origin: Origin, x: str | None = None) -> str:
    """As in `dose → effect | age`. Built-in data has no names of its own, so it is named first."""
    x, y = x or side_name(pairs.x, "x", origin), side_name(pairs.y, "y", origin)
    given = "" if pairs.given is None else f" | {side_name(pairs.given, 'given', origin)}"
    return f"{f'{origin.built_in}: ' if origin.built_in else ''}{x} → {y}{given}"


def side_name(variable: Variable, side: str, origin: Origin) -> str:
    names = list(dict.fromkeys(map(array_of, _columns(variable, side, origin))))
    return side if names == [f"{side}{at}" for at in range(len(names))] else short_list(names)


def array_of(name: str) -> str:
    """The column `embedding`, for its element `embedding[3]`."""
    return re.sub(r"(?<=.)\[\d+\]$", "", name)


def short_list(names: Sequence[str]) -> str:
    """As many names as fit, and a count of the others."""
    names = [" ".join(name.split()) for name in names]
    count = max(1, sum(len(", ".join(names[:end])) <= LONGEST_SIDE for end in range(1, LONGEST_SIDE)))
    shown = ", ".join(names[:count])
    shown = shown if len(shown) <= LONGEST_SIDE else shown[: LONGEST_SIDE - 1] + "…"
    return shown if count >= len(names) else f"{shown} +{len(names) - count:,}"


def as_description(text: str) -> str:
    """A description is Markdown. In an indented block, columns stay aligned and users' text stays text."""
    return textwrap.indent(text, "    ")


def datasets(pairs: Pairs, digest: str, origin: Origin) -> list[dict[str, str]]:
    """The fields of an MLflow `Dataset`, for each file. Schema and digest are those of the rows as they were used."""
    sides = {"x": pairs.x, "y": pairs.y} | ({} if pairs.given is None else {"given": pairs.given})
    specs = [list(_column_specs(variable, side, origin)) for side, variable in sides.items()]
    schema = {"mlflow_colspec": [spec for own in specs for spec in own[:MOST_SCHEMA_COLUMNS]]}
    profile = {"num_rows": len(pairs), "num_elements": len(pairs) * sum(map(len, specs))}
    shared = {"digest": digest, "schema": json.dumps(schema), "profile": json.dumps(profile)}
    paths = [Path(file).expanduser().resolve() for file in origin.files]
    sources: list[tuple[str, str, Any]] = [(path.name, "local", {"uri": str(path)}) for path in paths]
    name = origin.built_in or "Python objects"
    return [
        {"name": name, "source_type": kind, "source": json.dumps(source), **shared}
        for name, kind, source in sources or [(name, "code", {"tags": {"mlflow.source.name": name}})]
    ]


def _columns(variable: Variable, side: str, origin: Origin) -> Sequence[str]:
    if isinstance(variable, Table):
        return variable.input_names or variable.numeric_names + variable.categorical_names
    return (variable.name,) if isinstance(variable, Texts) else origin.columns.get(side, (side,))


def _column_specs(variable: Variable, side: str, origin: Origin) -> Iterator[dict[str, Any]]:
    if isinstance(variable, Table):
        yield from ({"name": name, "type": "double", "required": True} for name in variable.numeric_names)
        yield from ({"name": name, "type": "string", "required": True} for name in variable.categorical_names)
    elif isinstance(variable, Texts):
        yield {"name": variable.name, "type": "string", "required": True}
    else:
        name = side_name(variable, side, origin)
        yield {"name": name, "type": "array", "items": {"type": "double"}, "required": True}
