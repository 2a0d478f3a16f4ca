"""Any table in any dialect reads back equal, and damage ends in an InputError."""

import bz2
import csv
import gzip
import json
import lzma
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mine.data.describe import fingerprint
from mine.errors import InputError
from tests.data.helpers import load, pairs_of, save_workbook

WORDS = ["a", "Zürich", "Paris, TX", 'the "best"', "x;y", "u|v", "two\nlines", "it's", "#1", "5 mg"]


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    rows = draw(st.integers(24, 40))
    makers = {
        "real": lambda: rng.normal(size=rows).round(draw(st.integers(1, 6))),
        "whole": lambda: rng.integers(-5, 2000, rows),
        "word": lambda: np.resize(draw(st.lists(st.sampled_from(WORDS), min_size=2, max_size=3, unique=True)), rows),
    }
    kinds = draw(st.lists(st.sampled_from(list(makers)), min_size=2, max_size=4))
    return pd.DataFrame({f"{kind}{i}" if i else "target": makers[kind]() for i, kind in enumerate(kinds)})


@st.composite
def saved(draw, frame):
    text = frame.to_csv(
        index=False,
        sep=draw(st.sampled_from(",;\t| ")),
        decimal=draw(st.sampled_from(".,")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    text = draw(st.sampled_from(["", "Survey\n\n", "# a note\n", "% a note, and more\n"])) + text
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))


@settings(max_examples=60)
@given(frame=tables(), pack=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]), data=st.data())
def test_a_table_in_any_dialect_reads_back_equal(tmp_path_factory, frame, pack, data):
    path = tmp_path_factory.getbasetemp() / "dialect.txt"
    path.write_bytes(pack(data.draw(saved(frame))))
    assert fingerprint(load(path, y="target")) == fingerprint(pairs_of(frame.drop(columns="target"), frame["target"]))


CODES = ["1", "01", "1.0", "1.10", "1.1", "1e3", "NA", "null", "true", "-"]
FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": save_workbook,
    "jsonl": lambda frame, path: path.write_text(
        "".join(json.dumps(record, default=str) + "\n" for record in plain(frame).to_dict("records"))
    ),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "parts": lambda frame, path: (
        path.mkdir(),
        *(frame[start : start + 16].to_parquet(path / f"{start}.parquet") for start in range(0, len(frame), 16)),
    ),
    "npz": lambda frame, path: np.savez(
        path, **{name: cells.fillna("").to_numpy(str) if "text" in name else cells for name, cells in frame.items()}
    ),
}


def plain(frame):
    return frame.astype(object).where(frame.notna(), None)


@st.composite
def typed_tables(draw, words):
    """A table with some gaps, and each column's true values: numbers, seconds or text."""
    rng, rows = np.random.default_rng(draw(st.integers(0, 2**16))), draw(st.integers(28, 40))
    seconds = rng.integers(-(10**9), 2 * 10**9, rows)
    text = np.resize(draw(st.lists(st.sampled_from(words), min_size=2, max_size=4, unique=True)), rows)
    reals = (rng.normal(size=rows) * 10.0 ** draw(st.integers(0, 5))).round(draw(st.integers(1, 6)))
    kinds = {
        "real": (reals, reals),
        "whole": (seconds // 1000, seconds // 1000),
        "flag": (np.arange(rows) % 2 == 0, np.arange(rows) % 2 == 0),
        "text": (text, text),
        "date": (pd.to_datetime(seconds, unit="s"), seconds),
        "duration": (pd.to_timedelta(seconds % 10**6, unit="s"), seconds % 10**6),
    }
    names = draw(st.lists(st.sampled_from(list(kinds)), min_size=2, unique=True))
    frame = pd.DataFrame({name: kinds[name][0] for name in names}).assign(target=rng.normal(size=rows).round(4))
    gaps = draw(st.lists(st.integers(0, rows - 1), max_size=2, unique=True)) if names[0] != "flag" else []
    frame[names[0]] = frame[names[0]].mask(frame.index.isin(gaps))
    return frame, {name: np.delete(kinds[name][1], gaps) for name in names}


@pytest.mark.parametrize("suffix", FORMATS)
@given(data=st.data())
def test_a_typed_table_reads_back_equal_from_every_format(tmp_path_factory, suffix, data):
    has_text_type = suffix in ("jsonl", "parquet", "feather", "parts")
    words = [word for word in WORDS if "\n" not in word] + ["Na", "Nan"] + CODES * has_text_type
    frame, truth = data.draw(typed_tables(words))
    FORMATS[suffix](frame, path := tmp_path_factory.mktemp("typed") / f"table.{suffix}")
    x = load(path, x=list(truth), y="target").x
    found = dict(zip(x.numeric_names, x.numeric[:].T, strict=True))
    for name, categories, codes in zip(x.categorical_names, x.categories, x.codes.T, strict=True):
        found[name] = np.array(categories)[codes]
    assert {name: values.tolist() for name, values in found.items()} == {
        name: values.tolist() for name, values in truth.items()
    }
    assert x.date_names == ("date",) * ("date" in truth)


WRITERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "feather": lambda frame, path: frame.to_feather(path, compression="uncompressed"),
    "csv.gz": lambda frame, path: frame.to_csv(path),
    "zip": lambda frame, path: frame.to_csv(path),
}
JUNK = st.binary(max_size=4) | st.text('",;\t\n\r #%.-[]0e', max_size=4).map(str.encode)


@pytest.mark.parametrize("suffix", ["csv", *WRITERS])
@given(frame=tables(), data=st.data())
def test_damage_ends_in_an_input_error_or_in_rows(tmp_path_factory, suffix, frame, data):
    path = tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    WRITERS.get(suffix, lambda frame, path: path.write_bytes(data.draw(saved(frame))))(frame, path)
    content = bytearray(path.read_bytes())
    for share, junk, extra in data.draw(
        st.lists(st.tuples(st.floats(0, 1), JUNK, st.sampled_from([0, 0, 3, 9999])), min_size=1, max_size=4)
    ):
        start = int(share * len(content))
        content[start : start + len(junk) + extra] = junk
    path.write_bytes(content)
    with suppress(InputError):
        assert np.isfinite(load(path, y="target").x.numeric[:]).all()
