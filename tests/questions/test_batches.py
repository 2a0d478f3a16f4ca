import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient

import mine
from mine import pipeline
from mine.config.compose import compose
from mine.data.load import load_inputs, make_inputs
from mine.errors import InputError, Interrupted
from mine.questions.answers import holm
from mine.questions.batch import ask
from mine.questions.planning import plan
from tests.data.helpers import noise
from tests.helpers import BRIEF, as_unfinished_with_unused_key, normal

QUICK = ["preset=fast", "training.max_steps=30"]


def questions_of(x, y, *overrides, given=None, groups=None):
    settings = compose(overrides)
    return plan(make_inputs(x, y, given, groups, settings.data), settings).questions


def run_questions(settings):
    return ask(plan(load_inputs(settings.data, settings.seed), settings), settings)


def test_ten_columns_screened_one_of_them_empty(tmp_path):
    frame = pd.DataFrame(noise(1000, 10), columns=[*"abcdefg", "=1+1", "$a_$", "empty"]).assign(empty=np.nan)
    answers = mine.screen(frame, frame["c"] + 0.5 * frame["f"] + noise(1000, seed=1), overrides=QUICK)
    table = answers.table
    assert len(answers.results) == 9 and table["question"].tolist()[:2] == ["c", "f"]
    assert table["mi"][:2].tolist() == pytest.approx(-0.5 * np.log([1.25 / 2.25, 2 / 2.25]), abs=0.05)
    assert (table["p_adjusted"] < 0.05).tolist() == [True] * 2 + [False] * 8
    assert table["normalized"][0] == pytest.approx(1 / 1.5, abs=0.05)  # the correlation
    assert table["p_adjusted"][0] == pytest.approx(9 * table["p_value"][0])
    assert table["question"][9] == "empty" and "missing values, in 'empty'" in table["error"][9]
    assert "Failed: 'empty'" in str(answers) and str(answers).count("none found") == 7

    answers.write(tmp_path)  # a name read as mathtext would fail here
    saved = pd.read_csv(tmp_path / "questions.csv")
    assert "'=1+1" in saved["question"].tolist()
    np.testing.assert_allclose(saved["mi"], table["mi"])
    assert "$a_$" in [label.get_text() for label in answers.plot().axes[0].get_yticklabels()]


def test_a_screened_column_gets_the_number_of_a_single_estimate():
    x = noise(300, 2)
    y = x[:, 1] + noise(300, seed=1)
    answers = mine.screen(x, y, seed=3, overrides=QUICK, sets={"second": ["x1"]})
    assert answers.table["mi"].tolist() == [mine.estimate(x[:, 1], y, seed=3, overrides=QUICK).mi]


def test_the_lag_with_the_information_is_found():
    x = noise(1000)
    answers = mine.scan_lags(x, np.roll(x, 2) + noise(1000, seed=1), lags=range(-2, 3, 2), overrides=QUICK)
    assert answers.table["lag"].tolist() == [-2, 0, 2]
    assert answers.table["mi"].tolist() == pytest.approx([0, 0, 0.5 * np.log(2)], abs=0.06)
    assert answers.plot().axes[0].lines[1].get_xdata().tolist() == [-2, 0, 2]


def test_lags_pair_the_right_rows_across_gaps_and_never_across_groups():
    time = np.arange(200.0)
    holed = np.where(time == 50, np.nan, time)
    for question in questions_of(holed, time, "question=lags", given=time):
        pairs = question.pairs()
        assert set(pairs.y.numeric[:, 0] - pairs.x.numeric[:, 0]) == {question.about["lag"]}
        np.testing.assert_array_equal(pairs.given.numeric, pairs.x.numeric)
        assert len(pairs) == 199 - abs(question.about["lag"]) and pairs.time_gap
    for question in questions_of(time, time, "question=lags", groups=time % 10):
        pairs = question.pairs()
        assert set(pairs.y.numeric[:, 0] - pairs.x.numeric[:, 0]) == {10 * question.about["lag"]}
        assert len(pairs) == 200 - 10 * abs(question.about["lag"]) and pairs.groups is not None


def test_what_gets_screened():
    def shapes(x, *overrides):
        questions = questions_of(x, noise(50), "question=screen", *overrides)
        return {question.name: question.pairs().x.numeric.shape[1] for question in questions}

    frame = pd.DataFrame(noise(50, 3), columns=["rgb_1", "rgb_2", "size"])
    assert shapes(frame, "question.sets={colour:[rgb_*],big:size}") == {"colour": 2, "big": 1}
    assert shapes({"layer1": noise(50, 4), "layer2": noise(50, 2)}) == {"layer1": 4, "layer2": 2}
    assert shapes({"features": noise(50, 2)}) == shapes(noise(50, 2)) == {"x0": 1, "x1": 1}
    with pytest.raises(InputError, match=r"question\.sets\.big.*'sise'"):
        shapes(frame, "question.sets={big:sise}")


@pytest.mark.parametrize("kind", ["screen", "lags", "transfer", "select"])
def test_batches_are_fast_unless_a_preset_is_named(kind):
    assert compose([f"question={kind}"]).training == compose(["preset=fast"]).training
    assert compose([f"question={kind}", "preset=default"]).training == compose([]).training


def test_input_that_no_question_can_use_is_an_error_and_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="infinite"):
        mine.screen(noise(50, 3), np.full(50, np.inf), overrides=[f"output_dir={tmp_path / 'out'}"])
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="beyond the 50 rows"):
        mine.scan_lags(noise(50), noise(50), lags=range(60))
    with pytest.raises(InputError, match="must be a range"):
        mine.scan_lags(noise(50), noise(50), lags=5)


def test_each_array_of_a_file_survives_a_crash_and_resumes_under_one_parent_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    label = np.random.default_rng(0).integers(2, size=200)
    np.savez("layers.npz", label=label, **{f"layer{i}": noise(200, 2, seed=i) + i * label[:, None] for i in range(3)})
    overrides = ["question=screen", "data=file", "data.path=layers.npz", "data.x=[layer*]", "data.y=label"]
    overrides += ["output_dir=out", *QUICK]
    faults = iter([None, RuntimeError("out of memory"), Interrupted(), None, None])
    trained, run = [], pipeline.run

    def faulty_run(pairs, settings, **outlets):
        trained.append(settings.tracking.run_name)
        if fault := next(faults):
            raise fault
        return run(pairs, settings, **outlets)

    def runs():
        client = MlflowClient(f"sqlite:///{tmp_path}/mlruns/mlflow.db")
        found = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
        assert len(found) == 4
        return {each.info.run_name: each for each in found}

    monkeypatch.setattr(pipeline, "run", faulty_run)
    with pytest.raises(Interrupted):
        run_questions(compose(overrides))
    statuses = {name: each.info.status for name, each in runs().items()}
    batch = "screen: layer0, layer1, layer2 → label"
    assert statuses == {
        batch: "KILLED",
        "layer0 → label": "FINISHED",
        "layer1 → label": "FAILED",
        "layer2 → label": "KILLED",
    }

    answers = run_questions(compose(overrides))
    assert trained == ["layer0", "layer1", "layer2", "layer1", "layer2"]
    assert pd.read_csv("out/questions.csv")["question"].tolist() == ["layer2", "layer1", "layer0"]
    assert json.loads((tmp_path / "out/002-layer2/result.json").read_text())["mi"] == answers.table["mi"][0]
    children = runs()
    parent = children.pop(batch)
    assert str(answers).splitlines()[1] in parent.data.tags["mlflow.note.content"]
    adjusted = {f"{name} → label": p for name, p in answers.table[["question", "p_adjusted"]].to_numpy()}
    assert {name: each.data.metrics["p_adjusted"] for name, each in children.items()} == adjusted
    schemas = {each.tags[0].value: each.dataset.schema for each in parent.inputs.dataset_inputs}
    assert ("layer2" in schemas["x"], "label" in schemas["y"]) == (True, True)
    assert {each.info.status for each in [parent, *children.values()]} == {"FINISHED"}
    assert {each.data.tags["mlflow.parentRunId"] for each in children.values()} == {parent.info.run_id}
    with pytest.raises(InputError, match="different config: seed"):
        run_questions(compose([*overrides, "seed=1"]))


def test_holm_by_hand():
    np.testing.assert_allclose(holm(np.array([0.01, np.nan, 0.04, 0.03, 0.005])), [0.03, np.nan, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_holm_lies_between_no_adjustment_and_bonferroni_and_keeps_the_order(values):
    raw = np.array(values)
    adjusted = holm(raw)
    assert (raw <= adjusted).all() and (adjusted <= np.minimum(1, len(raw) * raw)).all()
    assert (np.diff(adjusted[np.argsort(raw)]) >= 0).all()


def test_a_near_copy_on_few_rows_would_pass_any_correction_and_q_values_follow_benjamini_and_hochberg():
    y = normal(200)
    table = mine.screen({"copy": y + 0.1 * normal(200, seed=1), "idle": normal(200, seed=2)}, y, overrides=BRIEF).table
    assert table["p_value"][0] < 0.05 / 1e6
    assert table["q_value"].tolist() == pytest.approx([2 * table["p_value"][0], table["p_value"][1]])


def test_a_call_from_python_goes_on_with_a_key_that_an_earlier_release_accepted(tmp_path):
    x, y = normal(300, 1), normal(300, seed=1)
    overrides = ["estimator=density", *BRIEF, "tracking.enabled=false"]
    first = mine.screen(x, y, overrides=overrides, output_dir=tmp_path)
    as_unfinished_with_unused_key(tmp_path)
    again = mine.screen(x, y, overrides=[*overrides, "critic.features=7"], output_dir=tmp_path)
    assert again.table["mi"][0] == first.table["mi"][0]
