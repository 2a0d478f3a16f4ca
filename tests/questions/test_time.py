"""Lags with a unit, and transfer entropy."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mine
from mine.config.compose import compose
from mine.data.load import load_inputs
from mine.errors import InputError
from mine.questions.planning import plan
from tests.helpers import BRIEF, normal
from tests.questions.test_batches import questions_of


def file_questions(tmp_path, dates, *overrides):
    """x and y are both the hours since the first date, in a shuffled file."""
    hours = (dates - dates[0]) / pd.Timedelta("1h") + 0.5
    frame = pd.DataFrame({"date": dates, "x": hours, "y": hours}).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "log.csv", index=False)
    settings = compose(["data=file", f"data.path={tmp_path / 'log.csv'}", "data.time=date", *overrides])
    return plan(load_inputs(settings.data, 0), settings).questions


def test_lags_in_days_skip_weekends_and_lags_in_rows_warn(tmp_path):
    weekdays = pd.bdate_range("2024-01-01", periods=200)
    questions = file_questions(tmp_path, weekdays, "question=lags", "question.first=-1d", "question.last=3D")
    assert [question.name for question in questions] == [f"lag {days}D" for days in range(-1, 4)]
    for question in questions:
        pairs = question.pairs()
        assert set((pairs.y.numeric - pairs.x.numeric).flat) == {question.about["lag"] / pd.Timedelta("1h")}
        assert len(pairs) == (weekdays + question.about["lag"]).isin(weekdays).sum() and not pairs.notices
    (notice,) = file_questions(tmp_path, weekdays, "question=lags")[0].pairs().notices
    assert notice.code == "uneven_steps" and "question.step=1D" in notice.message
    assert (
        not file_questions(tmp_path, pd.date_range("2000", periods=99, freq="MS"), "question=lags")[0].pairs().notices
    )


def test_a_clock_that_jitters_still_pairs(tmp_path):
    dates = pd.date_range("2024", periods=100, freq="h") + pd.to_timedelta((200 * normal(100)).round(), "s")
    (question,) = file_questions(tmp_path, dates, "question=lags", "question.lags=[6h]")
    pairs = question.pairs()
    assert len(pairs) == 94 and np.abs(pairs.y.numeric - pairs.x.numeric - 6).max() < 0.5


def test_absent_dates_leave_the_peak_whole():
    x, noise = normal(2, 1500)
    frame = pd.DataFrame({"x": x, "雨": 2 * np.roll(x, 3) + noise}, pd.date_range("2020", periods=1500, tz="CET"))
    frame = frame.sample(frac=0.7, random_state=0)
    answers = mine.scan_lags(frame["x"], frame["雨"], lags=pd.timedelta_range("2D", "3D"), overrides=BRIEF)
    assert answers.table["lag"].dt.days.tolist() == [2, 3]
    assert answers.table["mi"].tolist() == pytest.approx([0, np.log(5) / 2], abs=0.08)
    assert "lag in days" in answers.plot().axes[0].get_xlabel() and "with 雨" in str(answers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lags": ["2D"]}, "need dates"),
        ({"lags": ["2D"], "time": np.arange(60)}, "need dates"),
        ({"lags": ["2D"], "time": np.datetime64("2020-01-01") + np.arange(60) // 2}, "time of another"),
        ({"lags": ["6h"], "time": np.datetime64("2020-01-01") + np.arange(60)}, "0 have a partner"),
        ({"lags": ["2D", 3]}, "Give all a unit"),
        ({"lags": ["2M"]}, "is no lag"),
        ({"lags": range(-1, 2)}, "swap x and y"),
    ],
)
def test_lags_that_cannot_be_counted(arguments, message):
    with pytest.raises(InputError, match=message):
        mine.transfer_entropy(*normal(2, 60), **arguments)


def test_transfer_takes_the_past_from_the_same_trial_and_skips_gaps():
    time = np.arange(200.0) + 0.5
    y = np.where(time == 50.5, np.nan, time)
    keys = "question=transfer", "question.lags=[3]", "question.history=2"
    (question,) = questions_of(time, y, *keys, given=-time, groups=time // 20)
    pairs = question.pairs()
    assert set((pairs.y.numeric - pairs.x.numeric).flat) == {3}
    assert np.unique(pairs.y.numeric - np.abs(pairs.given.numeric), axis=0).tolist() == [[1, 2, 0, 3, 1, 2]]
    assert (pairs.clock[:, 0] == pairs.y.numeric[:, 0] % 20 - 0.5).all()  # the time within the trial
    assert len(pairs) == 10 * 17 - 4


def test_transfer_entropy_meets_the_closed_form_and_has_a_direction():
    x, noise = normal(2, 5000, seed=1)
    y = lfilter([1], [1, -0.7], 0.6 * np.roll(x, 2) + noise)
    forth = mine.transfer_entropy(x, y, lags=[2, 3], overrides=BRIEF).table
    assert forth["mi"].tolist() == pytest.approx([np.log(1.36) / 2, 0], abs=0.02)
    assert (forth["p_adjusted"] < 0.05).tolist() == [True, False]
    back = mine.transfer_entropy(y, x, lags=[1], overrides=BRIEF)
    assert abs(back.table["mi"][0]) < 0.02 and back.table["p_value"][0] > 0.05
    assert "best guess" in str(back) and "lower bound" not in str(back)


@pytest.mark.parametrize("ask", [mine.estimate, mine.scan_lags])
def test_a_time_of_two_columns_is_refused_rather_than_read_by_its_first(ask):
    time = pd.DataFrame({"month": np.arange(120) % 12, "year": np.arange(120) // 12})
    for values in (time, time.to_numpy()):
        with pytest.raises(InputError, match="one value a row"):
            ask(np.sin(np.arange(120)), np.cos(np.arange(120)), time=values)
