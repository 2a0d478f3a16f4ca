"""How a run is labelled in MLflow: its question, its dataset and its description. Plain values, for the record."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mine.data.variables import Pairs, Table, Texts, Variable
from mine.reporting.names import array_of, shortened, side_name
from mine.tracking.origin import Origin

DESCRIPTION_TAG, QUESTION_TAG, SWEPT_TAG, WARNINGS_TAG = "mlflow.note.content", "question", "mine.swept", "warnings"
REASON_TAG, RESUME_TAG, CONDITIONAL_TAG = "status_reason", "mine.resume", "conditional"
SWEEP_SIZE_TAG = "mine.sweep_size"  # of each job of a sweep
MOST_SCHEMA_COLUMNS = 500  # of each side; every search of runs loads their datasets' schemas


def question(pairs: Pairs, origin: Origin, x: str | None = None) -> str:
    """As in `dose → effect | age`. Built-in data has no names of its own, so it is named first."""
    names = {side: side_name(variable, side, origin.columns.get(side, ())) for side, variable in pairs.sides.items()}
    given = f" | {names['given']}" if "given" in names else ""
    return f"{f'{origin.built_in}: ' if origin.built_in else ''}{x or names['x']} → {names['y']}{given}"


def swept_name(swept: Mapping[str, str]) -> str:
    """As in `max_steps=100, seed=1`. A key keeps its groups only where they tell it from another."""
    ends = [key.rpartition(".")[2] for key in swept]
    keys = [end if ends.count(end) == 1 else key for key, end in zip(swept, ends, strict=True)]
    return ", ".join(f"{key}={shortened(value)}" for key, value in zip(keys, swept.values(), strict=True))


def warning_codes(tags: Mapping[str, str]) -> list[str]:
    return [code for code in tags.get(WARNINGS_TAG, "").split(", ") if code not in ("", "none")]


def column_names(pairs: Pairs) -> set[str]:
    """All that a message may call a column."""
    tables = [variable for variable in pairs.sides.values() if isinstance(variable, Table)]
    names = {name for table in tables for name in table.input_names + table.numeric_names + table.categorical_names}
    return names | set(map(array_of, names))


def as_description(text: str) -> str:
    """A description is Markdown. In an indented block, columns stay aligned and users' text stays text."""
    return textwrap.indent(text, "    ")


def datasets(pairs: Pairs, digest: str, origin: Origin, x: Sequence[str] = ()) -> list[dict[str, str]]:
    """For each side, the fields of an MLflow `Dataset` and its `context`. `x` are the columns that a screen asks of."""
    found = []
    for side, variable in pairs.sides.items():
        specs = list(_column_specs(variable, side, origin))
        if x and side == "x":
            specs = [{"name": name, "type": "any", "required": True} for name in x]
        name, kind = origin.built_in or "Python objects", "code"
        source: dict[str, Any] = {"tags": {"mlflow.source.name": name}}
        if side in origin.files:
            path = Path(origin.files[side]).expanduser().resolve()
            name, kind, source = path.name, "local", {"uri": str(path)}
        fields = {
            "source": source,
            "schema": {"mlflow_colspec": specs[:MOST_SCHEMA_COLUMNS]},
            "profile": {"num_rows": len(pairs), "num_elements": len(pairs) * len(specs)},
        }
        as_json = {key: json.dumps(value) for key, value in fields.items()}
        found.append({"name": name, "source_type": kind, "digest": digest_of(digest, side), "context": side, **as_json})
    return found


def digest_of(digest: str, side: str) -> str:
    """MLflow takes datasets of one name and digest for the same, whatever their columns."""
    return f"{digest[:16]}-{side}"


def _column_specs(variable: Variable, side: str, origin: Origin) -> Iterator[dict[str, Any]]:
    if isinstance(variable, Table):
        yield from ({"name": name, "type": "double", "required": True} for name in variable.numeric_names)
        yield from ({"name": name, "type": "string", "required": True} for name in variable.categorical_names)
    elif isinstance(variable, Texts):
        yield {"name": variable.name, "type": "string", "required": True}
    else:
        name = side_name(variable, side, origin.columns.get(side, ()))
        yield {"name": name, "type": "array", "items": {"type": "double"}, "required": True}
