"""A frozen pass is saved as it goes."""

import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mine
from mine.backbones import frozen
from mine.backbones.journal import Journal
from tests.backbones.models import QUICK, images
from tests.end_to_end.processes import Train, Tripwire, numbers

BATCHES = np.array_split(np.arange(7), 3)
VALUES = np.arange(1, 15, dtype=np.float32).reshape(7, 2)
RECORD_ENDS = np.array([28, 48, 68])


def finish(path):
    """Goes on as a pass does, and gives the number of batches that were saved already."""
    journal = Journal(path, writes=True)
    saved = list(journal.read(BATCHES, 2))
    assert all(np.array_equal(values, VALUES[rows]) for values, rows in zip(saved, BATCHES, strict=False))
    for rows in BATCHES[len(saved) :]:
        journal.add(rows, VALUES[rows])
    return len(saved)


@given(at=st.integers(0, 68), rest=st.sampled_from([b"", b"\xff" * 99]))
def test_a_torn_file_keeps_its_whole_batches_and_is_mended(tmp_path_factory, at, rest):
    path = tmp_path_factory.mktemp("journal") / "file"
    assert finish(path) == 0
    path.write_bytes(path.read_bytes()[:at] + rest)
    assert finish(path) == (at >= RECORD_ENDS).sum()
    assert finish(path) == 3


def test_other_batches_are_not_taken_for_the_saved_ones(tmp_path):
    finish(tmp_path / "file")
    assert not list(Journal(tmp_path / "file", writes=False).read([rows[::-1] for rows in BATCHES], 2))


def test_a_disk_that_refuses_is_told_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert finish(tmp_path / "file" / "below") == 0
    assert caplog.text.count("Could not save") == 1


def test_a_signal_stops_the_pass_and_the_job_resumes_where_it_was(model, tmp_path):
    x, y = images(96)  # six batches
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    job = [*QUICK, "data=file", "data.path=rows.npz", "data.x=x", "data.y=y", f"encoder.x.backbone={model('vit_mae')}"]
    stop = Tripwire("open", "backbone-x.pass", 5, signal.SIGTERM)
    Train(tmp_path, *job, "output_dir=out", tripwire=stop).ends_with(75)
    assert [path.name for path in (tmp_path / "out" / "checkpoints").iterdir()] == ["backbone-x.pass"]

    repeats = Tripwire("open", "backbone-x.pass", 4, signal.SIGKILL)  # it is read, and two batches are left to add
    Train(tmp_path, *job, "output_dir=out", tripwire=repeats).ends_with(0)
    whole = mine.estimate(x, y, overrides=[*QUICK, job[-1]])
    assert numbers(tmp_path / "out") == {"mi": whole.mi, "interval": list(whole.interval), "p_value": whole.p_value}
    assert not list(tmp_path.rglob("*.pass"))


def test_input_that_is_refused_during_the_pass_leaves_nothing(model, tmp_path, monkeypatch):
    pool, factors = frozen._pool, iter([1, np.nan])
    monkeypatch.setattr(frozen, "_pool", lambda *batch: pool(*batch) * next(factors))
    with pytest.raises(mine.InputError, match="not finite"):
        mine.estimate(*images(96), overrides=[f"encoder.x.backbone={model('vit')}", f"output_dir={tmp_path / 'out'}"])
    assert not list(tmp_path.iterdir())
