"""Rows that depend on each other leak across a random split, and the leak reads as information."""

import numpy as np

from mine.data.duplicates import duplicated_share
from mine.data.sketch import Feature, combined, sketch
from mine.data.variables import Pairs
from mine.errors import Notice

MIN_RUN = 8  # rows per value, on average, for a sorted column to count as dividing the rows into blocks
FAR = 50  # rows apart, to compare with neighbours
FADED = 0.1  # an autocorrelation small enough to ignore


def dependence_notices(pairs: Pairs) -> tuple[Notice, ...]:
    features = sketch(pairs)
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


def _autocorrelated(features: list[Feature]) -> Feature | None:
    """A column in which neighbours are alike for a reason other than sorting."""
    blocks, free = _sorted_blocks(features)
    unsorted = [feature for feature in free if not _mostly_climbs(feature)]
    wandering = [feature for feature in unsorted if _wanders(feature, blocks)]
    # Sorting by a fine-grained column makes any smooth function of it wander, so then ask for it on both sides.
    needed = 1 if len(unsorted) == len(free) else 2
    return wandering[0] if len({feature.side for feature in wandering}) >= needed else None


def _sorted_blocks(features: list[Feature]) -> tuple[np.ndarray, list[Feature]]:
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


def _is_key(feature: Feature, blocks: np.ndarray) -> bool:
    """Numbers that merely repeat in runs, in no order, are a subject's measurements and not a sort key."""
    steps = np.diff(feature.codes)[np.diff(blocks) == 0]
    return feature.levels is None or len(feature.levels) < 30 or steps.min(initial=0) * steps.max(initial=0) == 0


def _mostly_climbs(feature: Feature) -> bool:
    """Sorted, either way, or cycling as in 0, 1, 2, 0, 1, 2."""
    signs = np.sign(np.diff(feature.codes))
    return bool(abs(signs.sum()) > max(0.3 * np.abs(signs).sum(), 4 * np.sqrt(np.abs(signs).sum())))


def _wanders(feature: Feature, blocks: np.ndarray) -> bool:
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


def _differences(feature: Feature, lag: int) -> np.ndarray:
    if feature.levels is None:
        return (feature.codes[lag:] != feature.codes[:-lag]).astype(np.float64)
    return (feature.ranks[lag:] - feature.ranks[:-lag]) ** 2


def measure_gap(pairs: Pairs) -> int:
    """The lag at which every column's autocorrelation has faded, up to a twentieth of the rows."""
    lags = [1]
    for feature in sketch(pairs):
        centred = feature.ranks - feature.ranks.mean()
        covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(centred))) ** 2)[: len(centred)]
        lags.append(int(np.argmax(covariance < FADED * covariance[0])))
    return min(max(lags), max(1, len(pairs) // 20))
