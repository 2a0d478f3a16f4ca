"""A table reads the same however it was saved, or else the message names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import re
from itertools import accumulate

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.data.describe import describe, fingerprint
from mine.errors import InputError
from mine.io import limits
from mine.io.delimiter import rows_of
from mine.io.grid import collect
from tests.data.helpers import load, noise, notices, pairs_of

ROWS = 40
FRAME = pd.DataFrame(
    {
        "temp (C)": noise(ROWS).round(2) * 4,
        "débit": np.exp(7 + noise(ROWS, seed=1)).round(1),
        "count": np.random.default_rng(2).integers(5000, size=ROWS),
        "city": np.random.default_rng(3).choice(["Zürich", "Paris, TX"], ROWS),
        "label": np.random.default_rng(4).choice(["none", "some"], ROWS),
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pairs_of(FRAME.drop(columns="label"), FRAME["label"])


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def formatted(spell):
    return FRAME.assign(**{name: FRAME[name].map(spell) for name in ["temp (C)", "débit", "count"]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path / name, **keys)

    return read


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2, quickly": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands commas": formatted("{:,}".format).to_csv(index=False),
    "thousands spaces": formatted(lambda n: german(n).replace(".", "\u202f")).to_csv(index=False, sep=";"),
    "money": formatted(lambda n: f"${n}" if n >= 0 else f"(${-n})").to_csv(index=False),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-be"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "comments": "# one\n# two, three\n" + CLEAN + "# end\n",
    "percent comments": "% one\n% two, three\n" + CLEAN + "% 4, 5, 6, 7, 8, 9",
    "many comments": "% a note\n" * 120 + CLEAN,
    "units": f"{HEADER}\n°C,l/s,n,,\n{BODY}",
    "separator hint": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": re.sub(",(?! TX)", ", ", CLEAN),
    "saved index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "no final newline": CLEAN.rstrip(),
    "total": CLEAN + "Total,1,2,,\n",
    "footnote": CLEAN + "\nSource: our own survey\n",
    "repeated header": CLEAN + HEADER + "\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_every_way_of_saving_reads_the_same(read, content):
    assert fingerprint(read(content, y="label")) == fingerprint(EXPECTED)


@pytest.mark.parametrize(
    "name",
    [
        "clean",
        "title",
        "padded title",
        "comments",
        "percent comments",
        "many comments",
        "units",
        "decimal commas",
        "empty rows",
    ],
)
def test_the_header_is_found_with_no_names_to_go_by(read, tmp_path, name):
    np.save(tmp_path / "y.npy", noise(ROWS))
    x = read(SAVED[name], y_path=tmp_path / "y.npy").x
    assert x.input_names == tuple(FRAME.columns)
    np.testing.assert_array_equal(x.numeric, EXPECTED.x.numeric)


def test_no_header(read):
    pairs = read(BODY, y=4)
    np.testing.assert_array_equal(pairs.x.numeric, EXPECTED.x.numeric)
    np.testing.assert_array_equal(pairs.y.codes, EXPECTED.y.codes)
    with pytest.raises(InputError, match=r"no names \(see data.header\)"):
        read(BODY, y="label")


@pytest.mark.parametrize(
    "save",
    [
        lambda path, x: np.savetxt(path, x),
        lambda path, x: np.savetxt(path, x, header="a b c"),
        lambda path, x: np.savetxt(path, x, delimiter=",", header="a,b,c"),
        lambda path, x: np.savetxt(
            path, x, header="Made by hand, in May\na b c", footer="the end of it", comments="% "
        ),
        lambda path, x: np.savetxt(path, x, header="Made in the month of May", comments="% "),
        lambda path, x: pd.DataFrame(x).to_csv(path, index=False, header=False, sep=" ", decimal=","),
        lambda path, x: pd.DataFrame(x).to_csv(path),
        lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
        lambda path, x: pd.DataFrame(x).to_csv(path, index=False, header=False, sep=";", decimal=","),
    ],
)
def test_a_matrix_as_libraries_write_it(tmp_path, save):
    save(tmp_path / "x.txt", noise(ROWS, 3))
    np.save(tmp_path / "y.npy", noise(ROWS))
    np.testing.assert_array_equal(load(x_path=tmp_path / "x.txt", y_path=tmp_path / "y.npy").x.numeric, noise(ROWS, 3))


@pytest.mark.parametrize("name", [None, "a"])
def test_a_series_saved_with_its_index(read, tmp_path, name):
    np.save(tmp_path / "y.npy", noise(ROWS))
    x = read(pd.Series(noise(ROWS), name=name).to_csv(), y_path=tmp_path / "y.npy").x
    np.testing.assert_array_equal(x.numeric, noise(ROWS)[:, None])


@pytest.mark.parametrize("header", ["", "name\n"])
def test_files_of_one_column(read, tmp_path, header):
    (tmp_path / "y.csv").write_text(header + "".join(f"class {i % 2}\n" for i in range(ROWS)))
    pairs = read(header + "".join(f"{i},05\n" for i in range(ROWS)), y_path=tmp_path / "y.csv")
    np.testing.assert_allclose(pairs.x.numeric[:, 0], np.arange(ROWS) + 0.05)
    assert pairs.y.categories == (("class 0", "class 1"),)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{0} {1} {2}", lambda a, b, c: [a, b, c]),
        ("{0} {1}.5", lambda a, b, c: [a, b + 0.5]),
        ("{0:04} {3:03}", lambda a, b, c: [a, c % 100]),
        ("{0} {3:03}", lambda a, b, c: [1000 * a + c % 100]),
        ("{0} {1} €", lambda a, b, c: [1000 * a + b]),
    ],
)
def test_spaces_separate_columns_unless_they_group_digits(read, tmp_path, line, expected):
    rows = np.random.default_rng(0).integers(100, 256, (ROWS, 3))
    np.save(tmp_path / "y.npy", noise(ROWS))
    text = "".join(line.format(*row, row[2] % 100) + "\n" for row in rows)
    np.testing.assert_array_equal(read(text, y_path=tmp_path / "y.npy").x.numeric, [expected(*row) for row in rows])


def test_one_word_above_spaced_digits_is_ambiguous(read, tmp_path):
    np.save(tmp_path / "y.npy", noise(ROWS))
    body, keys = "".join(f"{100 + i} {200 + i}\n" for i in range(ROWS)), {"y_path": tmp_path / "y.npy"}
    with pytest.raises(InputError, match=r"'100 200' could be.*data\.delimiter=space"):
        read("Size\n" + body, **keys)
    assert read("Size\n" + body, delimiter="space", **keys).x.numeric[0].tolist() == [100, 200]
    assert read("Size\n" + body, delimiter="tab", **keys).x.numeric[0].tolist() == [100_200]
    assert read("Size\n\na b\n" + body, **keys).x.numeric_names == ("a", "b")
    with_gap = body.replace("138 238", "NA").replace("101 201", "987")
    assert read("Size\n" + with_gap, **keys).x.numeric[:2, 0].tolist() == [100_200, 987]


@pytest.mark.parametrize("columns", [["a", "b", "g", "y"], ["a", "y"], ["g", "y"]])
def test_columns_aligned_by_spaces(read, columns):
    frame = FRAME.set_axis(["a", "b", "c", "g", "y"], axis=1).replace("Paris, TX", "Paris")[columns]
    expected = pairs_of(frame.drop(columns="y"), frame["y"])
    assert fingerprint(read(frame.to_string(index=False), y="y")) == fingerprint(expected)


@pytest.mark.parametrize("header", ["", "name\n"])
@pytest.mark.parametrize(
    "pair", [("New York", "San Diego"), ("5 mg", "10 mg"), ("2024-01-02 10:30", "2024-01-03 11:00")]
)
def test_spaces_inside_the_values_of_one_column(read, tmp_path, header, pair):
    np.save(tmp_path / "y.npy", noise(ROWS))
    x = read(header + "\n".join(pair * (ROWS // 2)), y_path=tmp_path / "y.npy").x
    assert len(x.input_names) == 1 and len(x) == ROWS


@pytest.mark.parametrize("x", ["count", "city"])
def test_a_surveys_extra_header_rows_are_left_out_and_named(read, x):
    frame = FRAME[[x, "label"]]
    extra = pd.DataFrame([["How so?", "Would you?"], ['{"ImportId":"Q1"}', '{"ImportId":"Q2"}']], columns=[x, "label"])
    pairs = read(pd.concat([extra, frame]).to_csv(index=False), y="label")
    assert fingerprint(pairs) == fingerprint(pairs_of(frame[x], frame["label"]))
    assert re.search(r"header: line 2 \('How so\?'\), line 3", notices(pairs)["rows_dropped"])


def test_long_codes_stay_apart(read, tmp_path):
    frame = FRAME[["débit"]].assign(code=10**17 + np.arange(ROWS) % 3)
    frame.astype({"code": "Int64"}).reindex(range(ROWS + 1)).to_parquet(tmp_path / "gap.parquet")
    from_text = read(frame.to_csv(index=False), y="code")
    for pairs in from_text, load(tmp_path / "gap.parquet", y="code"), pairs_of(frame["débit"], frame["code"]):
        assert pairs.y.categories == (tuple(str(10**17 + i) for i in range(3)),)
        np.testing.assert_array_equal(pairs.y.codes[:, 0], np.arange(ROWS) % 3)
    nanoseconds = 17 * 10**17 + 10**6 * np.arange(ROWS)
    assert read(frame.assign(code=nanoseconds).to_csv(index=False), y="code").y.numeric_names == ("code",)


def test_names_ignore_case_and_spacing_and_take_patterns(read):
    assert read(CLEAN, x=["TEMP  (c)", "c*"], y="Label").x.input_names == ("temp (C)", "count", "city")
    assert read(CLEAN, x="*", y="count", groups="débit").x.input_names == ("temp (C)", "city", "label")
    assert read(CLEAN, x="*", y="c*").x.input_names == ("temp (C)", "débit", "label")


def test_a_value_mistaken_for_a_name_does_not_make_its_row_the_header(read):
    with pytest.raises(InputError, match=r"no column or array 'some'.*'label'"):
        read(CLEAN, y="some")


def test_names_that_are_numbers_or_look_like_patterns(read):
    text = pd.DataFrame(noise(ROWS, 3), columns=["1.10", "1.1", "2024"]).to_csv(index=False)
    np.testing.assert_array_equal(read(text, x="1.10", y=2024).x.numeric[:, 0], noise(ROWS, 3)[:, 0])
    assert read(CLEAN.replace("count", "v [m/s]"), x="v [m/s]", y="label").x.numeric_names == ("v [m/s]",)


@pytest.mark.parametrize(
    ("encoding", "name", "city"),
    [("cp1251", "расход", "Нижний Новгород"), ("shift_jis", "流量の平均", "さいたま市"), ("cp1253", "παροχή", "Αθήνα")],
)
def test_another_script_needs_its_encoding_for_names_but_not_for_values(read, encoding, name, city):
    text = CLEAN.replace("débit", name).replace("Zürich", city).encode(encoding)
    assert city in read(text, x=[name, "city"], y="label", encoding=encoding).x.categories[0]
    with pytest.raises(InputError, match=r"set data\.encoding"):
        read(text, x=name, y="label")
    garbled = read(text, y="label").x
    np.testing.assert_array_equal(garbled.numeric, EXPECTED.x.numeric)
    assert len(set(zip(garbled.codes[:, 0], EXPECTED.x.codes[:, 0], strict=True))) == len(garbled.categories[0]) == 2


@given(st.lists(st.lists(st.text('a1,"\n#é\t', max_size=4), min_size=1, max_size=4), min_size=1, max_size=6))
def test_rows_of_any_width_keep_their_cells_and_lines(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    grid = collect(rows_of(text.getvalue().split("\n")[:-1], ",", "table.csv"), "table.csv")
    padded = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
    assert [cells.to_pylist() for cells in grid.columns] == list(map(list, zip(*padded, strict=True)))
    assert grid.lines.tolist() == list(accumulate([1 + "".join(row).count("\n") for row in rows[:-1]], initial=1))


def test_the_encoding_is_shown_and_its_key_named(read):
    text = CLEAN.replace("débit", "Plzeň").encode("cp1250")
    assert "table.csv: cp1250 text (data.encoding" in describe(read(text, x="Plzeň", y="label", encoding="cp1250"))
    assert "table.csv: utf-8 text" in describe(read(CLEAN, y="label"))
    with pytest.raises(InputError, match=r"no column or array 'Plzeň'.*read as .*data\.encoding"):
        read(text, x="Plzeň", y="label")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["Größe", "São", "5 €", "don’t"])
def test_one_accent_at_the_end_of_a_long_file(read, word, encoding):
    text = "x,y\n" + "0.1234567,a\n0.7654321,b\n" * 10_000 + f"1,{word}\n"
    assert word in read(text.encode(encoding)).y.categories[0]


def with_cell(value, column="count", row=5):
    frame = FRAME.astype(object)
    frame.loc[row, column] = value
    return frame.to_csv(index=False)


@pytest.mark.parametrize("spelling", ["", " ", "NA", "n/a", "NaN", "null", "None", "#N/A", "-", "?", "."])
def test_spellings_of_missing(read, spelling):
    pairs = read(with_cell(spelling), y="label")
    assert 5 not in pairs.source_rows and notices(pairs)["rows_dropped"].startswith("1 of 40")


def test_the_users_own_spellings_replace_the_usual_ones(read):
    assert len(read(with_cell(-999), y="label", missing_values=[-999])) == ROWS - 1
    assert "NA" in read(with_cell("NA", "city"), y="label", missing_values=[]).x.categories[0]
    assert len(pairs_of(np.r_[-999, noise(ROWS)], noise(ROWS + 1), missing_values=[-999])) == ROWS


@pytest.mark.parametrize(
    ("listed", "written"), [("1e20", "1e+20"), (1e20, "1.0E20"), (-999, "-999.00"), ("inf", "Inf")]
)
@pytest.mark.parametrize("categorical", [[], ["n"]])
def test_a_missing_number_matches_however_it_is_spelt(read, listed, written, categorical):
    text = f"n,y\n{written},a\n" + "1,a\n2,b\n" * 20
    assert read(text, x="n", y="y", missing_values=[listed], categorical=categorical).source_rows[0] == 1


@pytest.mark.parametrize("row", [0, 5, ROWS - 1])
def test_a_stray_word_is_named_with_its_line(read, row):
    with pytest.raises(InputError, match=rf"'count'.*'oops' at line {row + 4} \(data row {row + 1}\)"):
        read("Title\n\n" + with_cell("oops", row=row), y="label")
    assert len(read(with_cell("oops", row=row), x="débit", y="label")) == ROWS


def test_a_recurring_word_does_not_turn_measurements_into_categories():
    with pytest.raises(InputError, match="'<LOD'"):
        pairs_of([*noise(40), *["<LOD"] * 60], noise(100))


@pytest.mark.parametrize("delimiter", ";\t|")
def test_an_ambiguous_thousands_mark_needs_a_decision(read, delimiter):
    text = "a;b\n" + "".join(f"{german(900 + 7 * i)};{i % 2}\n" for i in range(ROWS))
    text = text.replace(";", delimiter)
    with pytest.raises(InputError, match=r"'1\.005' at line 17.*data\.decimal"):
        read(text, y="b")
    np.testing.assert_array_equal(read(text, y="b", decimal="comma").x.numeric[:, 0], 900 + 7 * np.arange(ROWS))


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%d %b %Y"])
def test_dates_sort_the_rows(read, layout):
    days = np.random.default_rng(0).permutation(ROWS)
    text = FRAME.assign(day=pd.to_datetime(days, unit="D").strftime(layout)).to_csv(index=False)
    pairs = read(text, y="label", time="day")
    np.testing.assert_array_equal(pairs.source_rows, days.argsort())
    np.testing.assert_array_equal(pairs.x.numeric, EXPECTED.x.numeric[days.argsort()])
    assert pairs.time_gap is not None


def test_lists_in_cells_are_sequences(read):
    text = FRAME.assign(trace=[list(range(i % 4 + 1)) for i in range(ROWS)]).to_csv(index=False)
    np.testing.assert_array_equal(read(text, x="trace", y="label").x.steps[1], [[0, 1, np.nan, np.nan]])


def test_complex_numbers_in_text(read):
    z = noise(ROWS) + 1j * noise(ROWS, seed=1)
    x = read(FRAME.assign(z=z).to_csv(index=False), x="z", y="label").x
    np.testing.assert_array_equal(x.numeric, np.column_stack([z.real, z.imag]))


BROKEN = {
    "is empty": "",
    "no rows of data": HEADER,
    "looks truncated": CLEAN[: CLEAN.rindex(",")],
    "Cannot read .* truncated": gzip.compress(CLEAN.encode())[:-30],
    "Line 42 .* has 6 cells": CLEAN + "1,5,2,3,Zürich,none\n",
    "unclosed quotation": CLEAN + '1,2,3,"Zürich,none\n1,2,3,Zürich,none\n',
    "2 columns called 'count'": CLEAN.replace("débit", "count"),
    "binary data": bytes(range(256)) * 8,
    "other binary data": CLEAN.replace("some\n", "so\0\0\n", 1),
    "day or its month first": FRAME.assign(day=[f"0{1 + i % 9}/02/2024" for i in range(ROWS)]).to_csv(index=False),
    "'°C' at line 2": f"{HEADER}\n°C,1,2,,\n{BODY}",
}


@pytest.mark.parametrize("message", BROKEN)
def test_broken_files_are_named(read, message):
    with pytest.raises(InputError, match=message) as caught:
        read(BROKEN[message], y="label")
    assert "table.csv" in str(caught.value)


def test_the_unpacked_size_is_limited(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="once unpacked"):
        read(gzip.compress((CLEAN + BODY * 50).encode()), y="label")


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False, width=64), min_size=20, max_size=30, unique=True),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", "."), (",", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_floats_survive_any_dialect_exactly(tmp_path_factory, values, dialect, encoding):
    path = tmp_path_factory.mktemp("floats") / "données.csv"
    frame = pd.DataFrame({"é": values, "b": noise(len(values))})
    frame.to_csv(path, index=False, sep=dialect[0], decimal=dialect[1], encoding=encoding)
    np.testing.assert_array_equal(load(path, y="b").x.numeric[:, 0], values)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def cells(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


@pytest.mark.parametrize(
    "rows",
    [
        cells(FRAME),
        [["Survey"], [], *([None, *row] for row in cells(FRAME)), [], [None, "Total", 1, 2]],
    ],
    ids=["plain", "offset with a title and a total"],
)
def test_a_workbook_reads_like_the_csv(tmp_path, rows):
    path = workbook(tmp_path / "book.xlsx", notes=[["About the label"]], data=rows)
    assert fingerprint(load(path, y="label")) == fingerprint(EXPECTED)


def test_thousands_points_need_the_key_only_in_a_column_that_shows_no_decimal_comma(tmp_path):
    formatted(german).to_csv(tmp_path / "table.csv", index=False, sep=";")
    for path in tmp_path / "table.csv", workbook(tmp_path / "book.xlsx", data=cells(formatted(german))):
        np.testing.assert_array_equal(load(path, x="débit", y="label").x.numeric[:, 0], FRAME["débit"])
        with pytest.raises(InputError, match=r"'count'.*data\.decimal"):
            load(path, y="label")
        assert fingerprint(load(path, y="label", decimal="comma")) == fingerprint(EXPECTED)


def test_a_number_cell_is_never_taken_for_thousands(tmp_path):
    frame = formatted(german).assign(count=[1.234, 2] * 20)
    assert load(workbook(tmp_path / "book.xlsx", data=cells(frame)), y="label").x.numeric[0, 2] == 1.234


def test_two_possible_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "book.xlsx", old=cells(FRAME), new=cells(FRAME[:30]))
    with pytest.raises(InputError, match=r"'old', 'new'.*data\.sheet"):
        load(path, y="label")
    assert len(load(path, y="label", sheet="new")) == 30
