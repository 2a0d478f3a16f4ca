"""Folds for cross-fitting, which keep dependent rows on one side of every split."""

from typing import NamedTuple

import numpy as np

from mine.data.variables import Pairs
from mine.errors import InputError
from mine.io.limits import MIN_ROWS

MIN_PART = 2  # rows in any part of a fold: one row has no negative pair
MIN_GROUPS_PER_PART = 2  # likewise, since negatives come from other groups


class Fold(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class _Validation(NamedTuple):
    fraction: float
    turn: float  # in [0, 1): shifts which rows are picked, so that an ensemble's members validate on different ones


def make_folds(pairs: Pairs, folds: int, validation_fraction: float, seed: int, ensemble: int = 1) -> list[Fold]:
    """Each row is in the `test` of exactly one fold. There are fewer folds if rows or groups are too few.

    A fold comes `ensemble` times in a row, with the same test rows, and where it can with other validation rows.
    """
    if len(pairs) < MIN_ROWS:
        raise InputError(f"Too few rows: there are {len(pairs)}, and an estimate needs at least {MIN_ROWS}.")
    folds = min(folds, len(pairs) // MIN_PART)
    splits = [
        _split(pairs, folds, _Validation(validation_fraction, member / ensemble), np.random.default_rng(seed))
        for member in range(ensemble)
    ]
    return [member._replace(test=members[0].test) for members in zip(*splits, strict=True) for member in members]


def _split(pairs: Pairs, folds: int, validation: _Validation, rng: np.random.Generator) -> list[Fold]:
    if pairs.groups is not None:
        return _group_folds(pairs.groups, _strata(pairs), folds, validation, rng)
    if pairs.time_gap is not None:
        return _time_folds(len(pairs), pairs.time_gap, folds, validation.fraction, rng)
    return [Fold(*map(rng.permutation, fold)) for fold in _deal(_strata(pairs), folds, validation, MIN_PART, rng)]


def _strata(pairs: Pairs) -> np.ndarray:
    """The label by which to balance the folds. With two, only one: balancing both would tie test to training rows."""
    return pairs.labels[0] if pairs.labels else np.zeros(len(pairs), np.int64)


def _deal(strata: np.ndarray, folds: int, validation: _Validation, least: int, rng: np.random.Generator) -> list[Fold]:
    """Deal units out like cards, stratum after stratum, so that every part gets its share of each."""
    shuffled = rng.permutation(len(strata))
    deck = shuffled[np.argsort(strata[shuffled], kind="stable")]
    hands = np.arange(len(deck)) % folds
    dealt = []
    for fold in range(folds):
        rest = deck[hands != fold]
        count = min(max(least, round(validation.fraction * len(rest))), len(rest) - least)
        spare = np.flatnonzero(np.bincount(strata[rest])[strata[rest]] > 1)  # a class's last unit must train
        spare = spare if len(spare) >= count else np.arange(len(rest))
        offset = (rng.random() + validation.turn) % 1
        picks = spare[((np.arange(count) + offset) * len(spare) / count).astype(np.int64)]
        dealt.append(Fold(np.delete(rest, picks), rest[picks], deck[hands == fold]))
    return dealt


def _group_folds(
    groups: np.ndarray, strata: np.ndarray, folds: int, validation: _Validation, rng: np.random.Generator
) -> list[Fold]:
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    count = len(sizes)
    if count < 3 * MIN_GROUPS_PER_PART:
        raise InputError(
            f"There are only {count} groups, and at least {3 * MIN_GROUPS_PER_PART} are needed: two each to train, "
            "validate and test. Use finer groups, or data.time=true for a few long recordings."
        )
    folds = min(folds, count // MIN_GROUPS_PER_PART)
    if count - -(-count // folds) < 2 * MIN_GROUPS_PER_PART:
        folds += 1
    members = np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])

    def rows(chosen: np.ndarray) -> np.ndarray:
        return np.concatenate([members[group] for group in rng.permutation(chosen)])

    return [
        Fold(rng.permutation(rows(fold.train)), rng.permutation(rows(fold.validation)), rows(fold.test))
        for fold in _deal(strata[first_rows], folds, validation, MIN_GROUPS_PER_PART, rng)
    ]


def _time_folds(rows: int, gap: int, folds: int, fraction: float, rng: np.random.Generator) -> list[Fold]:
    """Test on one block and validate on the next, or the one before, with `gap` unused rows around both."""
    made = []
    for test in np.array_split(np.arange(rows), folds):
        before, after = np.arange(test[0] - gap), np.arange(test[-1] + 1 + gap, rows)
        count = max(MIN_PART, round(fraction * (len(before) + len(after))))
        if len(after) >= len(before):
            validation, train = after[:count], np.concatenate([before, after[count + gap :]])
        else:
            validation, train = before[-count:], np.concatenate([before[: -count - gap], after])
        if len(validation) < MIN_PART or len(train) < max(MIN_PART, rows // 10):
            raise InputError(
                f"A gap of {gap:,} rows leaves too few of the {rows:,} rows to train on. "
                "Lower data.time_gap, or use a longer series."
            )
        made.append(Fold(rng.permutation(train), validation, test))
    return made
