"""New rows, read as those that a critic was trained on."""

from typing import Any

from mine.data.schema import apply_schema
from mine.data.variables import Variable


def conform(values: Any, schema: dict[str, Any], side: str) -> Variable:
    variable = apply_schema(values, schema, side)
    if "backbone" not in schema:
        return variable
    from mine.backbones.frozen import encode_again  # it imports torch

    return encode_again(variable, schema, side)
