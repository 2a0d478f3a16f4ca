import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mine.backbones.conform import conform
from mine.data.arrange import arranged
from mine.data.clusters import suspected_groups
from mine.data.cycles import cycles_of
from mine.data.gaps import take_rows
from mine.data.schema import schema_of
from mine.data.tables import join
from tests.data.helpers import load, noise, notices, pairs_of


def dates(step, start="2021-03-01"):
    return pd.Series(pd.date_range(start, periods=200, freq=step), name="t")


@pytest.mark.parametrize(
    ("step", "periods"),
    [
        ("10min", set()),
        ("h", {"hour"}),
        ("5h", {"hour", "weekday"}),
        ("D", {"weekday"}),
        ("7D", {"season"}),
        ("101h", {"hour", "weekday", "season"}),
        ("YS", {"weekday"}),
    ],
)
def test_a_date_gets_the_cycles_that_vary_and_recur(step, periods):
    pairs = arranged(pairs_of(dates(step), noise(200)))
    assert {period for _, period, _ in pairs.x.cycles} == periods
    assert ("date_cycles" in notices(pairs)) == bool(periods)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1900, 2100), st.sampled_from(["x", "y", "given"]), st.sampled_from(["typed", "text", "objects"]))
def test_the_hour_can_be_read_off_any_date_on_any_side(year, side, form):
    stamps = dates("67min", f"{year}-01-01")
    column = {"typed": stamps, "text": stamps.astype(str), "objects": stamps.astype(object)}[form]
    table = arranged(pairs_of(**{"x": noise(200), "y": noise(200, seed=1), side: column})).sides[side]
    assert table.numeric_names == ("t", "cos(hour of t)", "sin(hour of t)")
    angle = 2 * np.pi * (stamps.dt.hour + stamps.dt.minute / 60) / 24
    np.testing.assert_allclose(table.numeric[:, 1:], np.column_stack([np.cos(angle), np.sin(angle)]), atol=1e-9)


def test_a_file_s_dates_have_cycles_and_its_numbers_none(tmp_path):
    frame = pd.DataFrame({"a": 1e9 * noise(200), "t": dates("D").where(np.arange(200) > 0), "c": noise(200, seed=1)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    names = arranged(load(tmp_path / "t.csv", y="c")).x.numeric_names
    assert names == ("a", "t", "cos(weekday of t)", "sin(weekday of t)")


def test_dates_stay_dates_in_other_rows_and_beside_other_columns():
    pairs = pairs_of(dates("D"), noise(200))
    joined = take_rows(join(pairs.y, pairs.x), np.arange(50))
    assert cycles_of(joined) == [(1, "weekday", "cos"), (1, "weekday", "sin")]


def test_cycles_make_no_clusters():
    stamps = pd.Timestamp("2022") + pd.to_timedelta(np.random.default_rng(0).uniform(0, 50, 2000), unit="D")
    assert suspected_groups(arranged(pairs_of(stamps, stamps.hour > 8))) is None


FRAME = pd.DataFrame({"row": range(200), "a": noise(200), "t": dates("101h"), "kind": ["u", "v"] * 100})


@pytest.mark.parametrize("x", [FRAME, FRAME.t.to_numpy(), FRAME[["row", "a"]].to_numpy()])
def test_one_new_row_gets_the_columns_of_training(x):
    table = arranged(pairs_of(x, noise(200, seed=1))).x
    again = conform(x[3:4], json.loads(json.dumps(schema_of(table))), "x")
    assert again.numeric_names == table.numeric_names
    np.testing.assert_array_equal(again.numeric, table.numeric[3:4])


def test_a_critic_that_was_stored_without_cycles_gets_none():
    table = pairs_of(FRAME, noise(200, seed=1)).x
    stored = {key: value for key, value in schema_of(table).items() if key != "cycles"}
    np.testing.assert_array_equal(conform(FRAME, stored, "x").numeric, table.numeric)
