import resource
import signal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import LightningModule, Trainer

from mine.cluster.ranks import Ranks
from mine.cluster.signals import STOP_SIGNALS, stop
from mine.errors import InputError, Interrupted
from mine.storage.checkpoint import Checkpoint
from mine.training.checkpoints import Checkpoints
from mine.training.isolation import callers_signals


def holding(**state):
    return Checkpoint(module=state, optimizer={}, scaler={}, selection={}, health={}, preprocessing=None)


@pytest.fixture
def listening():
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    stop.listen()
    yield
    stop.signal = None
    for number, handler in handlers.items():
        signal.signal(number, handler)


class Counter(LightningModule):
    def __init__(self, signal_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.signal_at = signal_at or {}

    def training_step(self, step):
        if step in self.signal_at:
            signal.raise_signal(self.signal_at[step])
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)


def fit(module, checkpoints):
    callback = checkpoints.callback(lambda: holding(steps=module.weight.item()))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=[callback], **quiet)
    with callers_signals(trainer):
        trainer.fit(module, range(10))


def test_a_state_comes_back(tmp_path):
    checkpoints = Checkpoints(tmp_path, 60)
    assert checkpoints.load() is None
    checkpoints.save(holding(step=3, weights=torch.arange(4.0)))
    state = Checkpoints(tmp_path, 60).load().module
    assert state["step"] == 3
    assert state["weights"].tolist() == [0, 1, 2, 3]


@given(where=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_any_damage_is_noticed(tmp_path_factory, where, truncate):
    checkpoints = Checkpoints(tmp_path_factory.mktemp("job"), 60)
    checkpoints.save(holding(weights=torch.ones(1000)))
    path = checkpoints.folder / "checkpoints" / "fit.ckpt"
    content = bytearray(path.read_bytes())
    at = int(where * len(content))
    content[at] ^= 1
    path.write_bytes(content[:at] if truncate else content)
    with pytest.raises(InputError, match=r"fit\.ckpt .*Delete that file"):
        checkpoints.load()


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "fit.ckpt").write_bytes(b"mine-checkpoint 99 abc\n")
    with pytest.raises(InputError, match="format 99"):
        Checkpoints(tmp_path, 60).load()


def test_a_write_that_runs_out_of_room_leaves_the_last_checkpoint_whole(tmp_path, caplog):
    checkpoints = Checkpoints(tmp_path, 60)
    checkpoints.save(holding(step=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        for step in (2, 3):
            checkpoints.save(holding(step=step, weights=torch.ones(3_000_000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints.load() == holding(step=1)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["fit.ckpt"]
    assert caplog.text.count("Could not save") == 1


@pytest.mark.parametrize(("seconds", "saved"), [(0, holding(steps=10)), (3600, None)])
def test_checkpoints_follow_the_clock(tmp_path, seconds, saved):
    checkpoints = Checkpoints(tmp_path, seconds)
    fit(Counter(), checkpoints)
    assert checkpoints.load() == saved


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_saves_at_the_end_of_its_step(tmp_path, listening, number):
    checkpoints = Checkpoints(tmp_path, 3600)
    with pytest.raises(Interrupted, match=number.name):
        fit(Counter({3: number}), checkpoints)
    assert checkpoints.load() == holding(steps=4)


def test_other_ranks_neither_write_nor_stop_by_themselves(tmp_path, listening):
    checkpoints, module = Checkpoints(tmp_path, 0, Ranks(1, 2)), Counter({3: signal.SIGTERM})
    fit(module, checkpoints)
    checkpoints.save(holding())
    assert module.weight.item() == 10
    assert not list(tmp_path.iterdir())
