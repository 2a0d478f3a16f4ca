from hypothesis import given
from hypothesis import strategies as st

from mine.cluster.ranks import Ranks
from mine.statistics.diagnostics import Curves


@given(st.integers(0, 30), st.integers(1, 9))
def test_the_shares_are_even_and_hold_everything_in_order(count, size):
    shares = [Ranks(rank, size).share(range(count)) for rank in range(size)]
    assert [item for share in shares for item in share] == list(range(count))
    assert len(shares[0]) == max(map(len, shares)) <= min(map(len, shares)) + 1


def test_the_curves_of_devices_that_stop_apart_are_joined():
    long = Curves([0, 10, 20], [None, 1.0, 4.0], [[0.0, 0.0], [1.0, 2.0], [3.0, None]])
    short = Curves([0, 15], [None, 1.0], [[0.0], [5.0]])
    joined = Curves.side_by_side([long, short])
    assert joined.steps == [0, 10, 15, 20]
    assert joined.validation == [[0, 0, 0], [1, 2, 0], [1, 2, 5], [3, None, 5]]
    assert joined.training == [None, None, 1, 3]
