"""Keep the rows' values out of MLflow. Warnings and errors quote cells, and what is sent has '…' in their place."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mine.reporting.summary import AT_LEAST_WORDS

_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|\n  |(?!\1)[^\\\n])*\1(?!\w)""")  # a repr, on a line that may be wrapped


class Redactor:
    """Withholds all quoted text but `names`, so that a new message is safe without anyone's thinking of it."""

    def __init__(self, names: Iterable[str]) -> None:
        self._known = "\n".join(" ".join(repr(name).split()) for name in [*names, AT_LEAST_WORDS])

    def text(self, text: str) -> str:
        return _QUOTED.sub(lambda quote: quote[0] if " ".join(quote[0].split()) in self._known else "'…'", text)

    def file(self, path: Path, copies: Path) -> Path:
        """`path` itself, or its copy in the folder `copies` if it quotes a value."""
        if path.suffix not in (".json", ".csv"):
            return path
        is_json, original = path.suffix == ".json", path.read_bytes().decode()
        content = json.loads(original) if is_json else list(csv.reader(io.StringIO(original, newline="")))
        if (redacted := map_text(self.text, content)) == content:
            return path
        with (copies / path.name).open("w", encoding="utf-8", newline="") as copy:
            json.dump(redacted, copy, indent=1) if is_json else csv.writer(copy).writerows(redacted)
        return copies / path.name


def map_text(change: Callable[[str], Any], value: Any) -> Any:
    """`value` with each text in it changed, however deep."""
    if isinstance(value, Mapping):
        return {name: map_text(change, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
