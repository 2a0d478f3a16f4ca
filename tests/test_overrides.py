import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from mine.config.overrides import quote


def parse(override):
    return OverridesParser.create().parse_override(quote(override))


@pytest.mark.parametrize(
    "text",
    [
        "données.csv",
        "~/x",
        "a#b",
        "epoch=3.ckpt",
        "John's (2).csv",
        "[old] run.csv",
        "{a}.csv",
        "f(a,b).csv",
        "2024",
        "1.10",
        "1e3",
        "true",
        r"C:\Users\é\a.csv",
    ],
)
def test_a_path_arrives_as_typed(text):
    assert parse(f"data.path={text}").value() == text
    assert parse(f"++output_dir={text}").value() == text


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("data.x=[temp (C),1.10, größe ,007]", ["temp (C)", "1.10", "größe", "007"]),
        ("data.x=[mass [kg],a),it's,b's]", ["mass [kg]", "a)", "it's", "b's"]),
        ("data.x=[nan,True,1e5,1_0,range(km),3]", ["nan", "True", "1e5", "1_0", "range(km)", 3]),
        ("data.x=['a,b',\"c]\", d\\,e]", ["a,b", "c]", "d,e"]),
        ("data.x=[]", []),
        ("data.x=pixel_[0-9]*", "pixel_[0-9]*"),
        ("data.y=1.10", "1.10"),
        ("data.y=log(x)", "log(x)"),
        ("data.path='a,b.csv'", "a,b.csv"),
        ("data.delimiter=,", ","),
        ("data.delimiter=;", ";"),
        ("data.path=null", None),
        ("data.rows=1e4", 10_000),
        ("question.sets={warm: [temp (C),1.10],b:[é]}", {"warm": ["temp (C)", "1.10"], "b": ["é"]}),
        ("output_dir=out/${oc.env:USER,me}", "out/${oc.env:USER,me}"),
        ("training.lr=0.10", 0.1),
        ("encoder.widths=[16,0.50]", [16, 0.5]),
        ("tracking.enabled=false", False),
        ("tracking.run_name=", ""),
    ],
)
def test_values_keep_their_meaning(override, value):
    assert parse(override).value() == value
    assert quote(quote(override)) == quote(override)


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("seed=0,1,2", [0, 1, 2]),
        ("seed=range(0,3)", [0, 1, 2]),
        ("data.path=é.csv,b (1).csv", ["é.csv", "b (1).csv"]),
        ("data.x=[a,é],[1.10]", [["a", "é"], ["1.10"]]),
    ],
)
def test_sweeps_still_sweep(override, values):
    assert [parse(f"key={value}").value() for value in parse(override).sweep_string_iterator()] == values


def test_deleting_a_key_is_left_alone():
    assert quote("~data.path") == "~data.path"


@settings(max_examples=200)
@given(st.lists(st.text("aé1.0 #=~%/:e_+-", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3))
def test_any_column_names_survive(names):
    assert [str(name) for name in parse(f"data.x=[{','.join(names)}]").value()] == names
