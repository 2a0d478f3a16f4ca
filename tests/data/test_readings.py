"""Ordinary files that invite a wrong reading give the right one, or a message that names the cause."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from mine.data.describe import fingerprint
from mine.data.schema import schema_of
from mine.data.tables import with_numbers
from mine.errors import InputError
from tests.data.helpers import load, noise, notices, pairs_of, save_workbook

ROWS = 48
Y = noise(ROWS).round(2)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": save_workbook,
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def read(tmp_path):
    """The cells, repeated, as the column x of a file."""

    def read(cells, suffix="csv", beside=None, **keys):
        columns = {"x": cells} | ({"unused": beside} if beside else {})
        frame = pd.DataFrame({name: (list(values) * ROWS)[:ROWS] for name, values in columns.items()}).assign(y=Y)
        WRITERS[suffix](frame, tmp_path / f"t.{suffix}")
        return load(tmp_path / f"t.{suffix}", **{"x": "x", "y": "y"} | keys)

    return read


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="t.csv", **keys):
        (tmp_path / name).write_text(text)
        return load(tmp_path / name, **{"x": "x", "y": "y"} | keys)

    return read_text


def lines(template):
    return "".join(template.format(y=y, i=i % 2) + "\n" for i, y in enumerate(Y))


@pytest.mark.parametrize("suffix", WRITERS)
def test_codes_do_not_merge(read, suffix):
    assert set(read(["1", "01", "001", "010"], suffix).x.categories[0]) == {"1", "01", "001", "010"}
    assert read(["1", "01", "010"], suffix, numeric="x").x.numeric[:3, 0].tolist() == [1, 1, 10]
    versions = read(["1.1", "1.10", "1.2"], suffix).x
    assert versions.categories == (() if suffix == "csv" else (("1.1", "1.10", "1.2"),))


def test_codes_in_python_do_not_merge():
    assert pairs_of(["1.1", "1.10"] * 24, Y).x.categories == (("1.1", "1.10"),)


def test_padding_and_a_signed_zero_leave_numbers_numbers(read):
    assert read(["01", "02", "03", "10", "11"]).x.numeric[:5, 0].tolist() == [1, 2, 3, 10, 11]
    assert read(["-0", "0", "1", "2", "3", "4"]).x.numeric[:3, 0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("suffix", ["parquet", "feather", "jsonl"])
def test_a_typed_files_text_is_text(read, suffix):
    assert read(["0.5", "2.25", "7"], suffix).x.categories == (("0.5", "2.25", "7"),)
    assert read(["NA", "DE", None], suffix).x.categories == (("DE", "NA"),)
    assert len(read(["NA", "DE", "FR"], suffix, missing_values=["NA"])) == 32


def test_words_that_resemble_a_gap_are_classes(read):
    pairs = read(["Na", "Nan", "Nat", "Null", "NA", "NaN"])
    assert pairs.x.categories == (("Na", "Nan", "Nat", "Null"),) and len(pairs) == 32
    assert read(["Na", "NA", "K"], missing_values=["NA"]).x.categories == (("K", "Na"),)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["2 days 02:00:00", "0 days 09:00:00.5", "-1 days +23:00:00"], [180_000, 32_400.5, -3600]),
        (["1 day, 2:00:00", "9:00:00", "-1 day, 23:00:00"], [93_600, 32_400, -3600]),
        (["12:30 AM", "12:30\u202fPM", "8:05:10 pm"], [1800, 45_000, 72_310]),
        (["42:53", "1:07:56", "9:30"], [2573, 4076, 570]),
        (["1:02.5", "0:59.25", "2:10"], [62.5, 59.25, 130]),
        (["08:30", "23:15", "00:00"], [30_600, 83_700, 0]),
    ],
)
def test_durations_and_times_of_day_are_seconds(read, cells, seconds):
    x = with_numbers(read([*cells, None]).x)
    assert x.numeric[:3, 0].tolist() == seconds and not x.date_names


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_typed_durations_are_seconds(read, suffix):
    hours = [9, 24, 186, 30, 1]
    assert read([timedelta(hours=h) for h in hours], suffix).x.numeric[:5, 0].tolist() == [3600 * h for h in hours]


@pytest.mark.parametrize(
    ("start", "step", "spell"),
    [
        ("2009-11", "MS", "{:%Y-%m}".format),
        ("2009-11", "MS", "{:%m/%Y}".format),
        ("1998-11", "MS", "{:%b-%y}".format),
        ("2009-11", "MS", "{:%B %Y}".format),
        ("1960-01", "QS", lambda day: f"{day.year}Q{day.quarter}"),
        ("2020-01-01", "D", "{:%d.%m.%y}".format),
        ("1960-01-15", "150D", "{:%m/%d/%y}".format),
        ("1960-01-15", "150D", "{:%d-%b-%y}".format),
        ("1990-01-15", "150D", "{:%d/%m/%y %H:%M}".format),
    ],
)
def test_dates_as_people_shorten_them(read, start, step, spell):
    days = pd.date_range(start, periods=ROWS, freq=step)[np.random.default_rng(0).permutation(ROWS)]
    cells = list(map(spell, days))
    assert read(cells, numeric="x").x.numeric[:, 0].tolist() == [day.timestamp() for day in days]
    np.testing.assert_array_equal(read(Y, beside=cells, time="unused").source_rows, days.argsort())


@pytest.mark.parametrize("cells", [["2010-11", "2011-12", "2012-13"], ["1.2.10", "1.2.11"], ["1 day", "7 days"]])
def test_short_dates_are_classes_unless_numbers_are_asked_for(read, cells):
    assert read(cells).x.categories == (tuple(cells),)


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_schema_names_the_dates(read, suffix):
    days = pd.date_range("2024-01-01", periods=ROWS)
    x = read(days.strftime("%Y-%m-%d") if suffix == "jsonl" else days, suffix).x
    assert schema_of(x)["date_names"] == ["x"] and x.numeric[0, 0] == days[0].timestamp()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["09:30", "10:15:20"], "'09:30' at line 2 .* minutes and seconds"),
        ([f"1/15/{year % 100:02}" for year in range(1940, 2025, 2)], "either century"),
        (pd.date_range("2024-01-10", periods=ROWS).strftime("%y-%m-%d"), "its year or its day"),
        (pd.date_range("2024-01-10", periods=ROWS).strftime("%b-%d"), "its year or its day"),
        (["1,125", "2", "3"], r"data\.decimal"),
        ([f"{n:,}".replace(",", ".") for n in range(900, 5000, 90)], r"data\.decimal"),
    ],
)
def test_two_readings_stop_the_run(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(cells, numeric="x")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("beside", [["1,3"], ["1.3"], ["word"]])
def test_one_column_does_not_decide_anothers_decimal_mark(read, suffix, beside):
    values = range(900, 900 + 90 * ROWS, 90)
    cells = [f"{value:,}" for value in values]
    if suffix == "xlsx":
        with pytest.raises(InputError, match=r"data\.decimal"):
            read(cells, suffix, beside)
    x = read(cells, suffix, beside, decimal="point" if suffix == "xlsx" else None).x
    assert x.numeric[:, 0].tolist() == list(values)
    assert read([1.125, 2, 3], suffix, beside).x.numeric[:3, 0].tolist() == [1.125, 2, 3]


def test_a_hashtag_beside_a_gap_is_a_row(read_text):
    pairs = read_text("x,y\n#b,\n" + lines("#{i}a,{y}") + "# the end\n")
    assert notices(pairs)["rows_dropped"].startswith("1 of 49 rows")
    assert not read_text("x,y\n#note,\n" + lines("{i}a,{y}")).notices


def test_a_row_of_margins_is_left_out_but_not_a_class_called_all(read_text):
    pairs = read_text("g,x,y\n" + lines("a,{y},{y}") + "All,1,2\n")
    assert len(pairs) == ROWS and "'All'" in notices(pairs)["rows_dropped"]
    assert len(read_text("x,y,g\n" + lines("{y},{y},a") + "1,2,All\n")) == ROWS
    assert len(read_text("g,x,y\n" + lines("All,{y},{y}"))) == ROWS


def test_names_are_found_as_written(read_text, tmp_path):
    assert read_text("# of rooms,y\n" + lines("{y},{y}"), x="# of rooms").x.numeric_names == ("# of rooms",)
    pd.DataFrame({0.125: Y, 1.375: -Y, "y": Y}).to_excel(tmp_path / "t.xlsx", index=False)
    np.testing.assert_array_equal(load(tmp_path / "t.xlsx", x=1.375, y="y").x.numeric[:, 0], -Y)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("x\ty\n" + lines('"Big" Al{i}\t{y}'), ("Big Al0", "Big Al1")),
        ("x\ty\n" + lines('1{i}" pipe\t{y}'), ('10" pipe', '11" pipe')),
        ("x,y\n" + lines('"a{i}" , {y}'), ("a0", "a1")),
        ("x,y,z\n" + lines("a{i},{y},z").replace("z", "long " * 30_000, 1), ("a0", "a1")),
        ("```csv\nx,y\n" + lines("a{i},{y}") + "```\n", ("a0", "a1")),
    ],
    ids=["quoted word", "inches", "space after a quote", "long cell", "code fence"],
)
def test_loosely_written_text(read_text, text, classes):
    pairs = read_text(text)
    assert pairs.x.categories == (classes,) and not pairs.notices
    np.testing.assert_array_equal(pairs.y.numeric[:, 0], Y)


@pytest.mark.parametrize("damage", ['"a,1,z\nb,2,z\n12" pipe,3,z\n', '"a,1,"z"\n', 'a,1,"z'])
def test_a_quotation_mark_that_swallows_cells_is_refused(read_text, damage):
    with pytest.raises(InputError, match=r"from line 50 .* quotation mark"):
        read_text("x,y,z\n" + lines("a{i},{y},z") + damage)


def test_json_fields_are_read_apart(read_text):
    records = [{"x": -y, "y": y, "id": [i, "a", {"b": 1}][i % 3], "mixed": [y, str(y)][i % 2]} for i, y in enumerate(Y)]
    text = "".join(json.dumps(record) + "\n" for record in records)
    np.testing.assert_array_equal(read_text(text, "t.jsonl", x=["x", "mixed"]).x.numeric, np.column_stack([-Y, Y]))
    with pytest.raises(InputError, match=r"Line 48 of .*t\.jsonl"):
        read_text(text[:-5], "t.jsonl")


def test_the_schemas_of_parts_are_unified(tmp_path):
    frame = pd.DataFrame({"a": np.r_[range(24), Y[24:]], "g": ["u", "v"] * 24, "y": Y})
    frame[:24].astype({"a": int, "g": "category"}).assign(odd=1).to_parquet(tmp_path / "0.parquet")
    frame[24:].assign(odd="word", late=-Y[24:]).to_parquet(tmp_path / "1.parquet")
    assert fingerprint(load(tmp_path, x=["a", "g"], y="y")) == fingerprint(pairs_of(frame[["a", "g"]], frame["y"]))
    np.testing.assert_array_equal(load(tmp_path, x="late", y="y").x.numeric[:, 0], -Y[24:])
    with pytest.raises(InputError, match=r"'odd' as int64 and .*string"):
        load(tmp_path, x="odd", y="y")


def test_an_unused_column_of_records_does_not_stop_two_files(tmp_path):
    pd.DataFrame({"meta": [{"a": 1}] * ROWS, "x": -Y}).to_parquet(tmp_path / "x.parquet")
    pd.DataFrame({"meta": "word", "y": Y}).to_csv(tmp_path / "y.csv", index=False)
    pairs = load(x_path=tmp_path / "x.parquet", y_path=tmp_path / "y.csv", x="x", y="y")
    np.testing.assert_array_equal(pairs.x.numeric, -pairs.y.numeric)
