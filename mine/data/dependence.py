"""Rows that depend on each other leak across a random split, and the leak reads as information."""

import numpy as np

from mine.data.duplicates import duplicated_share
from mine.data.sample import SampledColumn, combined, sample_columns
from mine.data.variables import Pairs
from mine.errors import Notice

MIN_RUN = 8  # rows per value, on average, for a sorted column to count as dividing the rows into blocks
FAR = 50  # rows apart, to compare with neighbours
FADED = 0.1  # an autocorrelation small enough to ignore


def dependence_notices(pairs: Pairs) -> tuple[Notice, ...]:
    features = sample_columns(pairs)
    if {feature.side for feature in features} != {"x", "y"}:
        return ()
    if wandering := _autocorrelated(features):
        finding = f"Neighbouring rows are much more alike than distant ones, for one in {wandering.name!r}."
    elif share := duplicated_share(features):
        finding = f"About {share:.0%} of the rows are near-copies of a few others."
    else:
        return ()
    advice = (
        "Dependent rows leak across a random split, so the estimate and its significance may be far too high. "
        "Name each row's subject (data.groups, or groups= in Python), or set data.time=true for a time series."
    )
    return (Notice("dependent_rows", f"{finding} {advice}"),)


def _autocorrelated(features: list[SampledColumn]) -> SampledColumn | None:
    """A column in which neighbours are alike for a reason other than sorting."""
    blocks, free = _sorted_blocks(features)
    keys = [feature for feature in free if _is_sorted(feature, blocks) or _cycles(feature)]
    if not all(map(_is_clock, keys)):
        return None  # sorted by a measurement, which brings like rows together in every column that depends on it
    wandering = [feature for feature in free if feature not in keys and _wanders(feature, blocks)]
    # Any smooth function of a clock wanders too, so beside one ask for it on both sides.
    return wandering[0] if len({feature.side for feature in wandering}) > bool(keys) else None


def _sorted_blocks(features: list[SampledColumn]) -> tuple[np.ndarray, list[SampledColumn]]:
    """The blocks left by sorting on labels, one within another; and the columns that are no such label."""
    rows = len(features[0].codes)
    blocks = np.zeros(rows, np.int64)
    while True:
        for position, feature in enumerate(features):
            changes = (np.diff(blocks) != 0) | (np.diff(feature.codes) != 0)
            few = changes.sum() * MIN_RUN <= rows or (feature.levels is None and changes.mean() < 0.6)
            if few and changes.sum() == combined(blocks, feature.codes).max() and _is_key(feature, blocks):
                blocks = np.concatenate([[0], changes.cumsum()])
                features = features[:position] + features[position + 1 :]
                break
        else:
            return blocks, features


def _is_key(feature: SampledColumn, blocks: np.ndarray) -> bool:
    """Many numbers that repeat in runs, in no order, are subjects' measurements and not a sort key."""
    return feature.levels is None or len(feature.levels) < 30 or _is_sorted(feature, blocks)


def _is_sorted(feature: SampledColumn, blocks: np.ndarray) -> bool:
    steps = np.diff(feature.codes)[np.diff(blocks) == 0]
    return bool(steps.min(initial=0) == 0 or steps.max(initial=0) == 0)


def _cycles(feature: SampledColumn) -> bool:
    """As in 0, 1, 2, 0, 1, 2."""
    steps = np.diff(feature.codes)
    return bool(max((steps == 1).mean(), (steps == -1).mean()) > 0.6)


def _is_clock(feature: SampledColumn) -> bool:
    """Evenly spaced, with a value of its own for most rows."""
    if feature.levels is None or len(feature.levels) < len(feature.codes) / 2:
        return False
    steps = np.diff(feature.levels)
    return bool(np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() > 0.7)


def _wanders(feature: SampledColumn, blocks: np.ndarray) -> bool:
    """Whether rows of one block differ far less from their neighbours than from rows further on."""
    lag = int(np.clip(len(blocks) / (blocks[-1] + 1) / 4, 2, min(FAR, max(4, len(blocks) // 40))))
    near, far = (_differences(feature, k)[blocks[k:] == blocks[:-k]] for k in (1, lag))
    if not far.any():
        return False
    # Squared differences can be skewed, so count the pairs that carry their sum.
    noise = np.sqrt((far**2).sum()) / far.sum()
    # Sorting by label also brings together rows that were merely collected together, so ask for more there.
    least = 1.2 if blocks.any() else 0.5
    return bool(near.mean() < far.mean() * np.exp(-max(least, 6 * noise)))


def _differences(feature: SampledColumn, lag: int) -> np.ndarray:
    if feature.levels is None:
        return (feature.codes[lag:] != feature.codes[:-lag]).astype(np.float64)
    return (feature.ranks[lag:] - feature.ranks[:-lag]) ** 2


def measure_gap(pairs: Pairs) -> int:
    """The lag at which every column's autocorrelation has faded, up to a twentieth of the rows."""
    return min(max([1, *(fading_lag(own.ranks) for own in sample_columns(pairs))]), max(1, len(pairs) // 20))


def fading_lag(series: np.ndarray) -> int:
    centred = series - series.mean()
    covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(centred))) ** 2)[: len(centred)]
    return int(np.argmax(covariance < FADED * covariance[0]))
