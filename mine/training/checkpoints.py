"""A job's checkpoints: when they are taken, and a file format that a crash or a full disk cannot half-write.

A file is the line `mine-checkpoint <format version> <SHA-256 of the rest>`, then `torch.save` of tensors and plain
values. Only rank 0 touches the folder, so the nodes need not agree on what is in it.
"""

import hashlib
import io
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer

from mine.cluster.signals import stop
from mine.errors import InputError
from mine.files import write_atomically

FORMAT_VERSION = 1
_MAGIC = b"mine-checkpoint"
_log = logging.getLogger(__name__)


class Checkpoints:
    """The checkpoints of the job whose output folder is `folder`, taken every `seconds` and on a stop signal.

    Rank 0 alone decides when to stop. The command line passes it the other ranks' signals, and ends them after it.
    """

    def __init__(self, folder: Path, seconds: float, rank: int = 0, world_size: int = 1) -> None:
        self.folder = folder
        self._seconds = seconds
        self._rank = rank
        self._world_size = world_size
        self._warned = False

    def load(self, name: str) -> dict[str, Any] | None:
        """The last state saved under this name, on the CPU. All ranks must call it together."""
        payload = [_read(self._path(name)) if self._rank == 0 else None]
        if self._world_size > 1:
            dist.broadcast_object_list(payload)
        if payload[0] is None:
            return None
        return torch.load(io.BytesIO(payload[0]), map_location="cpu", weights_only=True)

    def save(self, name: str, state: dict[str, Any]) -> None:
        """Replace the checkpoint. If the disk refuses, the last one stays whole and the job goes on."""
        if self._rank != 0:
            return
        payload = io.BytesIO()
        torch.save(state, payload)
        try:
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(name), _header(payload.getvalue()) + b"\n" + payload.getvalue())
        except OSError as error:
            if not self._warned:
                _log.warning(
                    f"Could not save {self._path(name)}: {error.strerror}. The run goes on, and an interruption "
                    "would resume from the last checkpoint that was saved. Free some space there."
                )
            self._warned = True

    def callback(self, name: str, snapshot: Callable[[], dict[str, Any]]) -> Callback:
        """Saves `snapshot()` at batch ends. Put it last; even so it runs before the module's `on_train_batch_end`."""
        return _Saver(lambda: self.save(name, snapshot()), self._seconds) if self._rank == 0 else _LeaveSigterm()

    def raise_if_stopped(self) -> None:
        if self._rank == 0:
            stop.raise_if_set()

    def _path(self, name: str) -> Path:
        return self.folder / "checkpoints" / f"{name}.ckpt"


class _LeaveSigterm(Callback):
    """Takes SIGTERM back from Lightning, which answers it with exit code 0 and a broadcast that hangs other ranks."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning has only just set its own, and only if this is the main thread.
        if callable(self._handler) and signal.getsignal(signal.SIGTERM) is not self._handler:
            signal.signal(signal.SIGTERM, self._handler)


class _Saver(_LeaveSigterm):
    def __init__(self, save: Callable[[], None], seconds: float) -> None:
        self._save = save
        self._seconds = seconds
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        stopping = stop.signal is not None  # read once: a signal that comes later waits for the next batch
        if stopping or time.monotonic() - self._saved_at >= self._seconds:
            self._save()
            self._saved_at = time.monotonic()
        if stopping:
            stop.raise_if_set()


def _header(payload: bytes) -> bytes:
    return b"%s %d %s" % (_MAGIC, FORMAT_VERSION, hashlib.sha256(payload).hexdigest().encode())


def _read(path: Path) -> bytes | None:
    if not path.exists():
        return None
    header, _, payload = path.read_bytes().partition(b"\n")
    if header == _header(payload):
        return payload
    words = header.split()
    if len(words) == 3 and words[0] == _MAGIC and words[1] != b"%d" % FORMAT_VERSION:
        cause = f"is in format {words[1].decode(errors='replace')}, and this version reads format {FORMAT_VERSION}"
    else:
        cause = "is damaged: its checksum does not match"
    raise InputError(f"The checkpoint {path} {cause}. Delete that file to train again, or choose another output_dir.")
