from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.data.splits import make_folds
from mine.errors import InputError
from tests.data.helpers import noise, pairs_of

FOLDS, FRACTIONS = st.integers(2, 12), st.floats(0.05, 0.5)


def plain(rows, **fields):
    return replace(pairs_of(noise(rows), noise(rows, seed=1)), **fields)


def assert_sound(folds, rows):
    np.testing.assert_array_equal(np.sort(np.concatenate([fold.test for fold in folds])), np.arange(rows))
    for fold in folds:
        assert min(map(len, fold)) >= 2
        assert len(np.unique(np.concatenate(fold))) == sum(map(len, fold))


@given(st.integers(20, 300), FOLDS, FRACTIONS)
def test_every_row_is_tested_once_and_never_trained_on_in_that_fold(rows, count, fraction):
    folds = make_folds(plain(rows), count, fraction, seed=0)
    assert_sound(folds, rows)
    assert all(sum(map(len, fold)) == rows for fold in folds)


@pytest.mark.parametrize("fields", [{}, {"groups": np.arange(400) // 4}, {"time_gap": 3}])
def test_an_ensemble_shares_its_test_rows_and_takes_turns_to_validate(fields):
    folds = make_folds(plain(400, **fields), 5, 0.2, seed=0, ensemble=3)
    for member in range(3):
        assert_sound(folds[member::3], 400)
    for members in zip(folds[::3], folds[1::3], folds[2::3], strict=True):
        assert members[0].test.tolist() == members[1].test.tolist() == members[2].test.tolist()
        validating = np.unique([member.validation for member in members])
        assert len(validating) == len(members[0].validation) * (1 if "time_gap" in fields else 3)


def test_the_seed_decides():
    first, again, other = (make_folds(plain(100), 5, 0.2, seed)[0].test for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_rare_label_is_spread_evenly_and_test_rows_are_not_in_label_order():
    label = np.arange(1000) < 50
    for fold in make_folds(pairs_of(noise(1000), label), 5, 0.25, seed=0):
        assert [label[part].sum() for part in fold] == [30, 10, 10]
        assert np.count_nonzero(np.diff(label[fold.test])) > 2


@given(st.lists(st.integers(4, 30), min_size=6, max_size=40), FOLDS, FRACTIONS)
def test_a_group_stays_in_one_part(sizes, count, fraction):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    folds = make_folds(plain(len(groups), groups=groups), count, fraction, seed=0)
    assert_sound(folds, len(groups))
    for fold in folds:
        members = [set(groups[part]) for part in fold]
        assert sum(map(len, members)) == len(sizes) and min(map(len, members)) >= 2
        assert np.count_nonzero(np.diff(groups[fold.test])) == len(members[2]) - 1


@given(st.integers(200, 500), st.integers(0, 10), FOLDS, FRACTIONS)
def test_time_blocks_are_a_gap_apart(rows, gap, count, fraction):
    folds = make_folds(plain(rows, time_gap=gap), count, fraction, seed=0)
    assert_sound(folds, rows)
    for train, validation, test in folds:
        assert (np.diff(test) == 1).all() and (np.diff(validation) == 1).all()
        for one, other in [(train, test), (validation, test), (train, validation)]:
            assert np.abs(one[:, None] - other).min() > gap


def test_too_few_groups_or_too_wide_a_gap():
    with pytest.raises(InputError, match="only 5 groups"):
        make_folds(plain(100, groups=np.arange(100) % 5), 5, 0.2, seed=0)
    with pytest.raises(InputError, match=r"data\.time_gap"):
        make_folds(plain(100, time_gap=60), 5, 0.2, seed=0)
