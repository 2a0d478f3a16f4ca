import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.statistics.best import Route, best_estimate, may_fall_short


def route(value, gap=0.0, reach=0.03, is_flexible=False, is_unresolved=False, codes=()):
    return Route(value, reach, gap, is_flexible, is_unresolved, frozenset(codes))


def best(*routes, ceiling=None, is_bound=True, codes=()):
    found = best_estimate(routes, ceiling, is_bound, codes)
    return found.estimate, found.interval[1], {own.code for own in found.warnings}


ROUTES = st.builds(
    route,
    st.floats(-0.5, 30),
    st.floats(-1, 10),
    st.floats(0, 1),
    st.booleans(),
    st.booleans(),
    st.sets(st.sampled_from(["saturated", "undertrained"])),
)


@given(st.lists(ROUTES, min_size=1, max_size=2), st.none() | st.floats(0.1, 5), st.booleans())
def test_it_lies_in_its_interval_between_the_bound_and_the_ceiling(routes, ceiling, is_bound):
    estimate, (low, high), warnings = best_estimate(routes, ceiling, is_bound, ())
    most = ceiling or math.inf
    assert 0 <= low <= estimate <= high <= most
    assert estimate >= min(routes[0].value, most)
    assert (high == math.inf) == any(own.code == "open_interval" for own in warnings)


def test_a_fixed_model_gets_half_of_its_gap_back():
    assert best(route(1.0, gap=0.1))[0] == pytest.approx(1.05)


def test_overfitting_alone_lifts_nothing():
    assert best(route(0.01, gap=5.0, is_flexible=True)) == (0.01, pytest.approx(0.06), set())
    assert best(route(-0.02, gap=5.0))[0] == 0


def test_the_route_that_shows_more_on_held_out_rows_decides():
    assert best(route(2.0), route(1.9, gap=1.0, is_flexible=True))[0] == 2.0


def test_a_bound_well_under_the_density_models_falls_short():
    assert best(route(3.0), route(7.0))[::2] == (7.0, {"falls_short"})
    assert best(route(3.0), route(3.1))[2] == set()
    assert best(route(3.0, gap=2.0), is_bound=False)[2] == set()


@pytest.mark.parametrize(
    "routes",
    [
        [route(4.0)],
        [route(0.5, is_unresolved=True)],
        [route(4.0), route(6.0, is_unresolved=True)],
        [route(9.0, codes=["saturated"]), route(2.0)],
    ],
    ids=["unchecked", "through an encoder", "a function", "saturated and unconfirmed"],
)
def test_where_no_route_has_converged_the_top_is_open(routes):
    _, high, codes = best(*routes)
    assert high == math.inf and "open_interval" in codes


def test_density_models_that_agree_close_a_saturated_bound():
    assert best(route(9.0, codes=["saturated"]), route(8.9))[1] < 10


def test_few_rows_open_the_top_and_a_label_closes_it():
    assert best(route(0.3), codes={"few_rows"})[1:] == (math.inf, set())
    assert best(route(0.3), codes={"few_rows"}, ceiling=0.69)[1] == 0.69


def test_the_cheap_check_passes_a_weak_bound_that_more_rows_would_not_raise():
    assert not may_fall_short(route(1.0, gap=0.05, is_flexible=True))
    assert may_fall_short(route(1.0, gap=0.3, is_flexible=True))
    assert may_fall_short(route(3.0))
