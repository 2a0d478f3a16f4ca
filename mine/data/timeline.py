"""Finds each row's partner a given number of rows, or a given time, later in its own series."""

from dataclasses import dataclass

import numpy as np

from mine.data.sources import Selection
from mine.data.tables import scalar_names, to_table
from mine.errors import InputError
from mine.io.cells import as_text, is_numeric
from mine.io.dates import looks_like_date


@dataclass(frozen=True)
class Timeline:
    series: np.ndarray  # (N,) codes
    times: np.ndarray  # (N,), ascending within a series

    @classmethod
    def of_rows(cls, series: np.ndarray) -> "Timeline":
        return cls(series, np.argsort(np.argsort(series, kind="stable")).astype(np.float64))

    @property
    def order(self) -> np.ndarray:
        """The rows, one series after another."""
        return np.argsort(self.series, kind="stable")

    @property
    def steps(self) -> np.ndarray:
        return np.diff(self.times[self.order])[np.diff(self.series[self.order]) == 0]

    @property
    def usual_step(self) -> float:
        """The median of the steps that skip no row."""
        steps = np.abs(self.steps[self.steps != 0])
        return float(np.median(steps[steps < 1.5 * np.quantile(steps, 0.25, method="lower")])) if len(steps) else 1.0

    def later(self, lag: float, tolerance: float) -> np.ndarray:
        """(N,): the row nearest to each row's time plus `lag`, or -1 if none is within `tolerance`. None repeats."""
        found = np.full(len(self.times), -1)
        for rows in np.split(self.order, np.flatnonzero(np.diff(self.series[self.order])) + 1):
            times = self.times[rows]
            there, back = _nearest(times, times + lag), _nearest(times, times - lag)
            is_pair = (np.abs(times[there] - times - lag) < tolerance) & (back[there] == np.arange(len(rows)))
            found[rows[is_pair]] = rows[there[is_pair]]
        return found


def _nearest(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def read_times(time: Selection, missing: tuple[str, ...] | None) -> np.ndarray:
    """(N,) numbers. Dates and times are seconds."""
    column, *_ = columns = time.columns()
    names = {name for one in columns for name in scalar_names(one)}
    times = to_table(columns, (), names, missing).numeric[:].astype(np.float64)
    if times.shape[1] != 1:
        raise InputError(f"The time must be one value a row, but there are {times.shape[1]}. Pass a single column.")
    if (gaps := np.isnan(times[:, 0])).any():
        raise InputError(f"The time is missing in {column} at {column.place(int(gaps.argmax()))}. Fill it in.")
    return times[:, 0]


def holds_dates(time: Selection) -> bool:
    """Or times, as against bare numbers."""
    values = time.columns()[0].values
    is_typed = isinstance(values, np.ndarray) and values.dtype.kind in "mM"
    return is_typed or (not is_numeric(values) and bool(looks_like_date(as_text(values[:1]), is_numeric=True).all()))


def check_distinct(timeline: Timeline) -> None:
    if repeats := int((timeline.steps == 0).sum()):
        raise InputError(
            f"{repeats:,} rows have the time of another, so a lag in time is ambiguous. If the rows hold several "
            "series, name each row's with data.groups, or groups= in Python."
        )
