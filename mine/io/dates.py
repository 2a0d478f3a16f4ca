"""Dates, times of day and durations. The patterns say which cells are meant as such, and pandas parses them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from mine.errors import InputError
from mine.io.frames import Column
from mine.io.numerals import fits

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ]|$)"
_YEAR_LAST = r"^\d\d?(?:[-/]\d\d?[-/](?:\d\d|\d{4})|\.\d\d?\.\d{4})(?:,? |$)"
_WORDED = rf"^\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}\b|^{_MONTH} \d\d?,? \d{{4}}\b"
_AM_PM = r"^\d\d?:\d\d(?::\d\d(?:\.\d+)?)?" + "[ \u00a0\u202f]?(?i:[ap]m)$"
_DURATION = r"^\d+:\d\d(?::\d\d)?(?:\.\d+)?$|^-?\d+ days?,? \+?\d\d?:\d\d:\d\d"
_DATE = "|".join([_YEAR_FIRST, _YEAR_LAST, _WORDED, _AM_PM, _DURATION])
# These may as well be classes: a season 2011-12, a version 1.2.10, a treatment of 7 days.
_QUARTER = r"^\d{4}[- ]?Q[1-4]$"
_DAYS = r"^-?\d+ days?$"
_YEAR_AND_MONTH = rf"^\d{{4}}[-/](?:0[1-9]|1[0-2])$|^\d\d?/\d{{4}}$|^{_MONTH}(?:-\d\d|[- ]\d{{4}})$"
_SHORT_DATE = "|".join([_QUARTER, _DAYS, _YEAR_AND_MONTH, r"^\d\d?\.\d\d?\.\d\d(?:,? |$)"])
_TWO_DIGIT_YEAR = rf"^(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]{_MONTH}[- ,]+|{_MONTH}-)(\d\d)\b(.*)$"
_AS_ISO = "Write dates as 2024-12-31."


def looks_like_date(text: pa.Array, is_numeric: bool = False) -> np.ndarray:
    """Short forms such as 2011-12 count only in a column that the user has said `is_numeric`."""
    return fits(text, f"{_DATE}|{_SHORT_DATE}" if is_numeric else _DATE)


def parse_dates(text: pa.Array, column: Column) -> np.ndarray:
    """datetime64 in UTC for dates, and timedelta64 for times of day and durations. NaT where a cell is neither."""
    cells = pd.Series(text.to_pylist(), dtype=object).where(looks_like_date(text, is_numeric=True), None)
    if fits(text, _AM_PM).any():
        return _moments("1970-01-01 " + cells, "mixed") - np.datetime64(0, "s")
    if fits(text, f"{_DURATION}|{_DAYS}").any():
        return _durations(cells, column)
    if (is_quarter := fits(text, _QUARTER)).any():
        return pd.PeriodIndex(cells.where(is_quarter).str.replace(" ", ""), freq="Q").to_timestamp().to_numpy()
    if not fits(text, _TWO_DIGIT_YEAR).any():
        return _dates(cells, column)
    dates = _dates(_with_century(cells, column), column)
    _check_year_is_last(dates, cells, column)
    return dates


def _ambiguous(cells: pd.Series, row: int, column: Column, doubt: str) -> InputError:
    return InputError(f"In {column}, {cells[row]!r} at {column.place(row)} {doubt}")


def _durations(cells: pd.Series, column: Column) -> np.ndarray:
    """42:53 is hours and minutes, unless it has a fraction, or stands among times that go on from 1:00:00."""
    fields = cells.str.extract(r"^(\d+):\d\d(:\d\d)?(\.\d+)?$")
    first, is_short = fields[0].astype(float), fields[0].notna() & fields[1].isna()
    short, full = first[is_short], first[fields[1].notna()]
    in_minutes = fields[2][is_short].notna().any() or (24 <= short.max() < 60 and full.min() >= 1)
    if len(short) and len(full) and not in_minutes:
        doubt = "could be hours and minutes, or minutes and seconds. Write every time as 1:07:56."
        raise _ambiguous(cells, int(is_short.argmax()), column, doubt)
    clocks = cells.mask(is_short, "0:" + cells if in_minutes else cells + ":00")
    return pd.to_timedelta(clocks.str.replace(", ", " +"), errors="coerce").to_numpy()  # Python's -1 day, 23:00:00


def _dates(cells: pd.Series, column: Column) -> np.ndarray:
    if cells.str.contains(_YEAR_LAST, na=False).any():
        return _day_or_month_first(cells, column)
    dates = _moments(cells, "ISO8601")
    return dates if np.isnat(dates).sum() == cells.isna().sum() else _moments(cells, "mixed")


def _moments(cells: pd.Series, layout: str) -> np.ndarray:
    moments = pd.to_datetime(cells, format=layout, errors="coerce", utc=True).dt.tz_localize(None)
    with suppress(pd.errors.OutOfBoundsDatetime):  # the unit decides how seconds round, and so a job's digest
        moments = moments.dt.as_unit("ns")
    return moments.to_numpy()


def _day_or_month_first(cells: pd.Series, column: Column) -> np.ndarray:
    """Whichever order reads more cells. If both read all, and differently, the file is ambiguous."""
    fields = cells.str.extract(r"^(\d+)[-/.](\d+)[-/.](\d+),?(.*)$")
    readings = [fields[2] + "-" + fields[month] + "-" + fields[day] + fields[3] for day, month in [(0, 1), (1, 0)]]
    day_first, month_first = (_moments(reading, "mixed") for reading in readings)
    failures = np.isnat(day_first).sum(), np.isnat(month_first).sum()
    dotted = cells.str.match(r"\d+\.", na=False).any()  # nobody writes month.day.year
    if failures[0] == failures[1] and not dotted and not np.array_equal(day_first, month_first, equal_nan=True):
        row = int((~np.isnat(day_first) & (day_first != month_first)).argmax())
        raise _ambiguous(cells, row, column, f"could have its day or its month first. {_AS_ISO}")
    return day_first if failures[0] <= failures[1] else month_first


def _with_century(cells: pd.Series, column: Column) -> pd.Series:
    """Years run from 1969 to 2068, as in POSIX, unless they would lie closer together across that break."""
    fields = cells.str.extract(_TWO_DIGIT_YEAR).dropna()
    years = (fields[1].astype(int) - 69) % 100 + 1969
    distinct = np.unique(years)
    gaps = np.diff(distinct, append=distinct[0] + 100)
    if (widest := gaps.argmax()) < len(gaps) - 1:
        if gaps[widest] < 50:
            raise _ambiguous(cells, years.index[int(years.argmax())], column, f"could be in either century. {_AS_ISO}")
        years -= 100 * (years > distinct[widest])
    full = cells.copy()
    full[fields.index] = [f"{head}{year}{tail}" for head, year, tail in zip(fields[0], years, fields[2], strict=True)]
    return full


def _check_year_is_last(dates: np.ndarray, cells: pd.Series, column: Column) -> None:
    """24-01-15 and Jan-15 may end in a day. They seem to if the rows are in order that way, and only that way."""
    index = pd.DatetimeIndex(dates).dropna()
    last = index.year % 100
    otherwise = pd.MultiIndex.from_arrays([index.day, index.month, last])
    in_order = index.is_monotonic_increasing or index.is_monotonic_decreasing
    if not in_order and otherwise.is_monotonic_increasing and last.isin(range(1, 32)).all():
        raise _ambiguous(cells, int(cells.notna().argmax()), column, f"could end in its year or its day. {_AS_ISO}")
