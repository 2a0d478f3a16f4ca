"""Dates and times, as seconds since 1970."""

import numpy as np
import pandas as pd
import pyarrow as pa

from mine.errors import InputError
from mine.io.frames import Column
from mine.io.numerals import fits

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?([T ]|$)"
_YEAR_LAST = r"^\d\d?([-/]\d\d?[-/](\d\d|\d{4})|\.\d\d?\.\d{4})(,? |$)"
_WORDED = rf"^\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}\b|^{_MONTH} \d\d?,? \d{{4}}\b"
_CLOCK = r"^\d+:\d\d(:\d\d(\.\d+)?)?$"


def looks_like_date(text: pa.Array) -> np.ndarray:
    return fits(text, "|".join([_YEAR_FIRST, _YEAR_LAST, _WORDED, _CLOCK]))


def parse_dates(text: pa.Array, column: Column) -> np.ndarray:
    """Each cell's seconds, or NaN where it is no date."""
    cells = pd.Series(text.to_pylist(), dtype=object).where(looks_like_date(text), None)
    if fits(text, _CLOCK).any():
        clock = cells.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return pd.to_timedelta(clock, errors="coerce").dt.total_seconds().to_numpy()
    if fits(text, _YEAR_LAST).any():
        return _day_or_month_first(cells, column)
    seconds = _seconds(cells, "ISO8601")
    return seconds if np.isnan(seconds).sum() == cells.isna().sum() else _seconds(cells, "mixed")


def _seconds(cells: pd.Series, layout: str) -> np.ndarray:
    moments = pd.to_datetime(cells, format=layout, errors="coerce", utc=True)
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _day_or_month_first(cells: pd.Series, column: Column) -> np.ndarray:
    """Whichever order reads more cells. If both read all, and differently, the file is ambiguous."""
    fields = cells.str.extract(r"^(\d+)[-/.](\d+)[-/.](\d+),?(.*)$")
    year = fields[2].where(fields[2].str.len() == 4, fields[2].map(_with_century, na_action="ignore"))
    readings = [year + "-" + fields[month] + "-" + fields[day] + fields[3] for day, month in [(0, 1), (1, 0)]]
    day_first, month_first = (_seconds(reading, "mixed") for reading in readings)
    failures = np.isnan(day_first).sum(), np.isnan(month_first).sum()
    dotted = cells.str.match(r"\d+\.", na=False).any()  # nobody writes month.day.year
    if failures[0] == failures[1] and not dotted and not np.array_equal(day_first, month_first, equal_nan=True):
        row = int(np.nanargmax(np.abs(day_first - month_first) > 0))
        raise InputError(
            f"In {column}, the date {cells[row]!r} at {column.place(row)} could have its day or its month first. "
            "Write dates as 2024-12-31."
        )
    return day_first if failures[0] <= failures[1] else month_first


def _with_century(year: str) -> str:
    return ("19" if int(year) > 68 else "20") + year  # as POSIX does
