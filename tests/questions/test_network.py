import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mine
from mine import pipeline
from mine.questions import network
from tests.helpers import BRIEF, normal

CHAIN = {("a", "b", 1), ("b", "c", 1), ("a", "d", 2)}


def chain(rows, seed=0, curve=np.positive):
    """a drives b and d, and b drives c."""
    values = normal(rows + 50, 4, seed=seed)
    for now in range(2, len(values)):
        a, b = values[now - 1, :2]
        values[now] += 0.5 * values[now - 1] + [0, 0.6 * a, 0.6 * curve(b), 0.5 * values[now - 2, 0]]
    return pd.DataFrame(values[50:], columns=list("abcd"))


def links(answers):
    return set(answers.table[["source", "target", "lag"]].itertuples(index=False, name=None))


@pytest.fixture
def found(monkeypatch):
    """The links, without the seconds that estimating each would take."""
    monkeypatch.setattr(pipeline, "run", lambda *_, **__: None)
    return lambda frame, **keywords: links(mine.network(frame, **{"lags": [1, 2]} | keywords))


def test_a_links_time_gap_is_its_own_and_not_the_slowest_series(monkeypatch):
    gaps, (a, noise, slow) = [], normal(3, 1500)
    monkeypatch.setattr(pipeline, "run", lambda pairs, *_, **__: gaps.append(pairs.time_gap))
    mine.network(pd.DataFrame({"a": a, "b": np.roll(a, 1) + noise, "slow": lfilter([1], [1, -0.99], slow)}), lags=[1])
    assert len(gaps) == 1 and gaps[0] <= 2


def test_a_link_has_its_nats_and_is_corrected_over_all_candidates_and_the_job_resumes(tmp_path, monkeypatch):
    (a, noise, c), dates = normal(3, 800), pd.date_range("2020-01-01", periods=800)
    frame = pd.DataFrame({"a": a, "$b$": np.roll(a, 2) + noise, "c": c}, dates)
    asked = {"lags": ["1D", "2D"], "output_dir": tmp_path, "overrides": [*BRIEF, "tracking.enabled=false"]}
    answers = mine.network(frame, **asked)
    (link,) = answers.table.itertuples()
    assert (link.source, link.target, link.lag) == ("a", "$b$", pd.Timedelta("2D"))
    assert link.mi == pytest.approx(np.log(2) / 2, abs=0.06) and list(answers.results) == ["a → $b$, lag 2D"]
    assert link.p_adjusted / link.p_value == pytest.approx(12) == link.q_value / link.p_value
    assert "adjusted for 12 tests" in str(answers) and len(pd.read_csv(tmp_path / "questions.csv")) == 1
    (axes,) = answers.plot().axes
    assert len(axes.patches) == 1 and [text.get_text() for text in axes.texts] == ["a", "$b$", "c", "2D"]

    monkeypatch.setattr(network, "_answer", lambda *_: pytest.fail("it asked again"))
    (tmp_path / "questions.csv").unlink()
    for _ in ("resumed", "finished"):
        pd.testing.assert_frame_equal(mine.network(frame, **asked).table, answers.table)
    with pytest.raises(mine.InputError, match="different data"):
        mine.network(frame.assign(c=-c), **asked)


def test_a_chain_a_common_driver_and_a_shared_season_make_no_link(found):
    time = np.arange(800)[:, None]
    assert found(chain(800, curve=lambda b: np.sin(2 * b))) == CHAIN
    assert found(chain(800) + 4 * np.sin(time / 8 + np.arange(4)) + time / 100) == CHAIN


def test_a_memory_beyond_the_lags_makes_no_link_and_a_change_in_spread_does(found):
    a, b, c = normal(3, 1000)
    a = lfilter([1], [1, 0, 0, 0, 0, 0, 0, -0.8], a)
    b += np.roll(a, 5)
    assert found({"a": a, "b": b, "c": c * np.exp(0.3 * np.roll(b, 1))}) == {("b", "c", 1)}


def test_labels_that_matter_only_together_are_found(found):
    a, b = np.random.default_rng(0).integers(2, size=(2, 600))
    frame = pd.DataFrame({"a": a, "b": b, "c": np.where(np.roll(a, 1) ^ np.roll(b, 2), "on", "off")})
    assert found(frame) == {("a", "c", 1), ("b", "c", 2)}


def test_groups_are_series_of_their_own_and_what_is_given_is_no_link(found):
    frame = pd.concat([chain(100, seed) + 5 * normal(4, seed=seed) for seed in range(8)]).sort_index(kind="stable")
    subject = np.tile(np.arange(8), 100)
    assert found(frame.reset_index(drop=True), groups=subject, given=subject) == CHAIN
    frame = chain(800)
    assert ("b", "d", 1) in found(frame[["b", "d"]]) and not found(frame[["b", "d"]], given=frame["a"])


def test_weights_say_which_rows_count(found):
    a, b = normal(2, 1000)
    sign = np.where(np.arange(1000) % 4, 1, -1)
    frame = {"a": a, "b": b + 0.3 * sign * np.roll(a, 1)}
    assert found(frame) == {("a", "b", 1)} and not found(frame, weights=2 - sign)


def test_without_links_the_table_is_empty(tmp_path):
    spikes = np.random.default_rng(0).random((600, 3)) < 0.03
    frame = pd.DataFrame(np.hstack([spikes, normal(600, 2).cumsum(0)]))
    answers = mine.network(frame, lags=[1, 2], output_dir=tmp_path, overrides=["tracking.enabled=false"])
    assert answers.table.empty and {"source", "target", "lag", "q_value"} < set(answers.table) and not answers.results
    assert "No link was found" in str(answers) and (tmp_path / "questions.png").exists()


@pytest.mark.parametrize(
    ("frame", "lags", "message"),
    [
        (normal(100, 1), [1], "at least two series"),
        (np.c_[normal(100), np.ones(100)], [1], "at least two series"),
        (normal(100, 101), [1], "at most 100 series"),
        (normal(100, 60), range(1, 10), "500 series times lags"),
        (normal(100, 10), range(1, 5), "96 are complete at every lag, .* need 120"),
        (normal(100, 2), [0, 1], "above 0"),
        (normal(100, 2) @ [[1, 0, 1], [0, 1, 2]], [1], "'x2' is .* a weighted sum"),
        ({"day": pd.date_range("2020-01-01", periods=100), "a": normal(100)}, [1], "'day' is the time"),
    ],
)
def test_what_it_cannot_answer_is_refused(frame, lags, message):
    with pytest.raises(mine.InputError, match=message):
        mine.network(frame, lags=lags)
