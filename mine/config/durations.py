"""Lags with a unit of time, such as 6h or 2D."""

import re
from collections.abc import Iterable
from datetime import timedelta

UNITS = {
    "D": timedelta(days=1),
    "h": timedelta(hours=1),
    "min": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
    "us": timedelta(microseconds=1),
}
_SPELLINGS = {unit.lower(): length for unit, length in UNITS.items()} | {"w": timedelta(weeks=1)}
_SPELLINGS |= {
    name + s: timedelta(**{name + "s": 1}) for name in ("week", "day", "hour", "minute", "second") for s in ("", "s")
}


def read_duration(text: str) -> timedelta:
    found = re.fullmatch(r"([-+]?\d{1,8}(?:\.\d+)?) ?([a-z]+)", text.strip().lower())
    if not found or found[2] not in _SPELLINGS:
        raise ValueError(
            f"{text!r} is no lag. Write a whole number of rows, or a time in W, {', '.join(UNITS)}, as in 6h"
        )
    return float(found[1]) * _SPELLINGS[found[2]]


def common_unit(durations: Iterable[timedelta]) -> str:
    """The longest unit in which all are whole."""
    durations = list(durations)
    return next((unit for unit, length in UNITS.items() if not any(own % length for own in durations)), "us")


def spell_duration(duration: timedelta, unit: str | None = None) -> str:
    unit = unit or common_unit([duration])
    return f"{duration // UNITS[unit]}{unit}"
