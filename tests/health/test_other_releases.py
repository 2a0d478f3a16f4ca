"""What the checks do under a torch or a Lightning whose private parts have changed."""

from types import SimpleNamespace

import pytest
import torch
from torch.autograd import Function

import mine
from mine.health import graph
from mine.health.callback import _steps_so_far
from tests.health.helpers import Double, Net, assert_healthy, fit
from tests.health.test_wiring import Declares, double, through_part


@pytest.fixture(autouse=True)
def _try_torch_afresh():
    graph._host.cache_clear()
    yield
    graph._host.cache_clear()


def detached():
    return Net(lambda net, hidden: hidden + Double.apply(hidden).detach())


def test_this_torch_hides_nothing():
    assert graph.blind_spot() is None


@pytest.mark.parametrize("name", ["_Gone", "InplaceFunction"], ids=["removed", "there but never called"])
def test_the_public_apply_serves_in_place_of_the_private_class(monkeypatch, caplog, name):
    monkeypatch.setattr(graph, "_BASE_OF_FUNCTION", name)
    apply = vars(Function)["apply"]

    with pytest.raises(mine.GradientHealthError, match=r"`Double`.*backward is not called"):
        fit(detached())
    assert mine.check_function(Double, torch.randn(3)).ok
    caplog.clear()
    summary = fit(Net(through_part, part=Declares(double)))
    assert_healthy(summary)
    (note,) = summary["notes"]
    assert "through an alias" in note
    assert caplog.text.count(note) == 1
    assert vars(Function)["apply"] is apply


def test_a_check_that_cannot_see_says_so_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(graph, "node_of", lambda function, output: None)
    summary = fit(Net(through_part, part=Declares(Double.apply)))
    assert_healthy(summary)
    (note,) = summary["notes"]
    assert "hides custom Functions, so backward_not_called cannot check" in note
    with pytest.raises(mine.GradientHealthError, match="body"):
        fit(Net(lambda net, hidden: hidden.detach()))


def test_steps_are_counted_without_lightnings_private_count():
    assert _steps_so_far(SimpleNamespace(fit_loop=SimpleNamespace(epoch_loop=object()), global_step=7)) == 7
