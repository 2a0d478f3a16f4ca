import json

import pytest

import mine
from mine.errors import InputError
from mine.jobs.folder import claim, is_finished
from tests.helpers import as_unfinished_with_unused_key, normal


def test_every_changed_key_is_named(tmp_path):
    with claim(tmp_path, {"seed": 0, "bound": {"name": "mine", "alpha": 0.01}, "widths": [8]}, "data"):
        pass
    changed = {"seed": 0, "bound": {"name": "dv"}, "widths": [8]}
    changes = 'config: bound.alpha was 0.01 and is now null; bound.name was "mine" and is now "dv"\\. '
    with pytest.raises(InputError, match=changes), claim(tmp_path, changed, "data"):
        pass


def test_a_job_of_an_earlier_release_must_agree_on_the_keys_that_both_know(tmp_path):
    stored = {"format_version": 1, "finished": False, "data": "data", "config": {"seed": 0, "gone": True}}
    (tmp_path / "job.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="seed was 0"), claim(tmp_path, {"seed": 1}, "data"):
        pass
    with claim(tmp_path, {"seed": 0, "parallel": "auto"}, "data") as folder:
        folder.write(finished=False)
    with pytest.raises(InputError, match='parallel was "auto"'), claim(tmp_path, {"seed": 0}, "data"):
        pass


def test_a_job_goes_on_with_another_encoding_if_that_gives_its_data(tmp_path):
    guessed, named = ({"data": {"encoding": encoding, "y": "a"}} for encoding in (None, "cp1250"))
    with claim(tmp_path, guessed, "data"):
        pass
    with pytest.raises(InputError, match=r"different data.*data\.encoding"), claim(tmp_path, guessed, "garbled"):
        pass
    with pytest.raises(InputError, match="different data"), claim(tmp_path, named, "other"):
        pass
    with claim(tmp_path, named, "data") as folder:
        assert folder.job.config == named


def test_a_finished_folder_is_opened_without_writing(tmp_path):
    with claim(tmp_path, {}, "data") as folder:
        (tmp_path / "result.json").write_text("{}")
        folder.write(finished=True)
    (tmp_path / ".lock").unlink(missing_ok=True)
    (tmp_path / ".lock").mkdir()  # no lock can be made, as in a read-only folder, even for root
    with claim(tmp_path, {}, "data") as folder:
        assert folder.has_answer
    with pytest.raises(InputError, match="different data"), claim(tmp_path, {}, "other"):
        pass


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("result.json", "{}", "unknown origin"),
        ("job.json", "{", "damaged"),
        ("job.json", "[]", "damaged"),
        ("job.json", '{"format_version": 9}', "not from this version"),
    ],
)
def test_files_that_are_not_ours_are_left_alone(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message), claim(tmp_path, {}, "data"):
        pass
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {name: content}


def test_refused_input_leaves_only_what_was_there(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="too few rows"), claim(tmp_path / "empty" / "a" / "b", {}, "data"):
        raise InputError("too few rows")
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]


def test_finished_means_written_and_reported(tmp_path):
    with claim(tmp_path, {}, "data") as folder:
        (tmp_path / "result.json").write_text("{}")
        assert not is_finished(tmp_path)
        folder.write(finished=True)
    assert is_finished(tmp_path)
    (tmp_path / "result.json").unlink()
    assert not is_finished(tmp_path)


def test_a_call_from_python_goes_on_with_a_key_that_an_earlier_release_accepted(tmp_path):
    x, y = normal(300, 1, seed=0), normal(300, 1, seed=1)
    overrides = ["estimator=density", "preset=fast", "training.max_steps=10", "tracking.enabled=false"]
    first = mine.estimate(x, y, overrides=overrides, output_dir=tmp_path)
    as_unfinished_with_unused_key(tmp_path)
    assert mine.estimate(x, y, overrides=[*overrides, "critic.features=7"], output_dir=tmp_path).mi == first.mi
