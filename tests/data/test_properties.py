"""Any table in any dialect reads back equal, and damage ends in an InputError."""

import bz2
import csv
import gzip
import lzma
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mine.data.describe import fingerprint
from mine.errors import InputError
from tests.data.helpers import load, pairs_of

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
