"""The `ignore=` patterns: parameters that are not meant to train."""

import glob
import json
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from mine.errors import InputError
from mine.health.locate import parameter_names


class Ignore:
    """`name in ignore` if a pattern matches the parameter's name, or that of a module above it."""

    def __init__(self, patterns: str | Sequence[str]) -> None:
        listed = [patterns] if isinstance(patterns, str) else patterns
        if not isinstance(listed, Sequence) or not all(isinstance(pattern, str) for pattern in listed):
            raise InputError(f"ignore must list patterns of parameter names, such as ['pooler.*'], not {patterns!r}.")
        self.patterns = tuple(listed)

    def __contains__(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.patterns)

    def unmatched(self, names: Sequence[str]) -> list[str]:
        return [pattern for pattern in self.patterns if not any(_matches(name, pattern) for name in names)]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def patterns_for(names: Sequence[str], model: nn.Module) -> list[str]:
    """The fewest whole modules and single parameters that make up `names`."""
    shared = {module for other in set(parameter_names(model).values()) - set(names) for module in _modules_above(other)}
    widest = [next((f"{glob.escape(m)}.*" for m in _modules_above(name) if m not in shared), None) for name in names]
    return list(dict.fromkeys(pattern or glob.escape(name) for pattern, name in zip(widest, names, strict=True)))


def how_to_ignore(names: Sequence[str], model: nn.Module) -> str:
    patterns = json.dumps(patterns_for(names, model), ensure_ascii=False)
    return f"If that is by design, pass ignore={patterns} to GradientHealth or watch_gradients."


def _modules_above(name: str) -> list[str]:
    return [name[:place] for place, letter in enumerate(name) if letter == "."]
