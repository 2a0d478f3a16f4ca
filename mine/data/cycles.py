"""A date's hour, weekday and season as columns. They add no information, but no model would find them in seconds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mine.data.stores import chunks, settle, side_by_side
from mine.data.variables import Table

PERIODS = {"hour": 86_400.0, "weekday": 7 * 86_400.0, "season": 365.2425 * 86_400.0}  # seconds. Critics rely on them
WAVES = {"cos": np.cos, "sin": np.sin}
MIN_TURNS = 1.9  # within fewer, the date itself says as much
MIN_SPREAD = 0.01  # leap years move a yearly date's season by less

Cycle = tuple[int, str, str]  # the date's position among the numeric columns, a period's name and a wave's


def cycles_of(table: Table) -> list[Cycle]:
    dates = [position for position, name in enumerate(table.numeric_names) if name in table.date_names]
    return [
        (position, period, wave)
        for position, seconds in zip(dates, _seconds(table, dates) if dates else (), strict=True)
        for period in PERIODS
        for wave in WAVES
        if np.ptp(seconds) >= MIN_TURNS * PERIODS[period] and _wave(seconds, period, wave).std() > MIN_SPREAD
    ]


def with_cycles(table: Table, cycles: Sequence[Cycle]) -> Table:
    """The table, with a further numeric column for each cycle."""
    if not cycles:
        return table
    dates = _seconds(table, [position for position, _, _ in cycles])
    waves = np.stack([_wave(seconds, *cycle[1:]) for seconds, cycle in zip(dates, cycles, strict=True)], axis=1)
    names = (f"{wave}({period} of {table.numeric_names[position]})" for position, period, wave in cycles)
    numeric = settle(side_by_side([table.numeric, waves], len(table)))
    return replace(table, numeric=numeric, numeric_names=(*table.numeric_names, *names), cycles=tuple(cycles))


def _seconds(table: Table, positions: list[int]) -> np.ndarray:
    return np.concatenate([block[:, positions] for _, block in chunks(table.numeric)]).T


def _wave(seconds: np.ndarray, period: str, wave: str) -> np.ndarray:
    return WAVES[wave](2 * np.pi * (seconds % PERIODS[period] / PERIODS[period])).round(12)
