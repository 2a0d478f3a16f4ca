"""What the checks do under a torch or a Lightning whose private parts have changed."""

from types import SimpleNamespace

import pytest

import mine
from mine.health import graph
from mine.health.callback import _steps_so_far
from tests.health.helpers import Double, Net, assert_healthy, fit
from tests.health.test_wiring import Declares, through_part


@pytest.fixture(autouse=True)
def _try_torch_afresh():
    graph.can_listen.cache_clear()
    yield
    graph.can_listen.cache_clear()


def test_this_torch_hides_nothing():
    assert graph.can_listen()


def test_a_check_that_cannot_see_says_so_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(graph, "function_of", lambda node: None)
    summary = fit(Net(through_part, part=Declares(Double.apply)))
    assert_healthy(summary)
    (note,) = summary["notes"]
    assert "hides custom Functions, so backward_not_called cannot check" in note
    with pytest.raises(mine.GradientHealthError, match="body"):
        fit(Net(lambda net, hidden: hidden.detach()))


def test_steps_are_counted_without_lightnings_private_count():
    assert _steps_so_far(SimpleNamespace(fit_loop=SimpleNamespace(epoch_loop=object()), global_step=7)) == 7
