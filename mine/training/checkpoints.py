"""When a fit is saved, and where. A crash or a full disk cannot half-write a checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lightning.pytorch import Callback

from mine.cluster.ranks import ALONE, Ranks
from mine.cluster.signals import stop
from mine.files import write_atomically
from mine.storage.checkpoint import EARLIER_NAMES, Checkpoint, decode, encode

_log = logging.getLogger(__name__)


class StaleCheckpoint(Exception):
    """An earlier release wrote the checkpoint at this path, under a method that its weights alone fit."""


@dataclass(frozen=True)
class Checkpoints:
    """One fit's checkpoint in the output folder `folder`, taken every `seconds` and on a stop signal.

    Of `ranks` that train together, the first alone touches the folder and decides when to stop. The command line
    passes it the others' signals, and ends them after it.
    """

    folder: Path
    seconds: float
    ranks: Ranks = ALONE
    name: str = "fit"
    _failures: list[OSError] = field(default_factory=list)  # shared by the job's fits, which warn once between them

    @property
    def path(self) -> Path:
        return self.folder / "checkpoints" / f"{self.name}.ckpt"

    def named(self, name: str) -> Self:
        """For another fit. `{}` stands for this one's name."""
        return replace(self, name=name.format(self.name))

    def load(self) -> Checkpoint | None:
        """All ranks must call this together."""
        earlier = self.named(EARLIER_NAMES.get(self.name, self.name)).path
        path = earlier if earlier.exists() and not self.path.exists() else self.path
        content, *_ = self.ranks.gather(lambda: path.read_bytes() if self.ranks.is_first and path.exists() else None)
        return None if content is None else decode(content, path)

    @contextmanager
    def must_fit(self) -> Iterator[None]:
        """Around the first use of what was loaded, where an error means that its shapes are not today's."""
        try:
            yield
        except (RuntimeError, LookupError, TypeError) as error:
            raise StaleCheckpoint(self.path) from error

    def save(self, checkpoint: Checkpoint) -> None:
        """If the disk refuses, the last one stays whole and the job goes on."""
        if not self.ranks.is_first:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, encode(checkpoint))
        except OSError as error:
            if not self._failures:
                self._failures.append(error.with_traceback(None))
                _log.warning(
                    f"Could not save {self.path}: {error.strerror}. The run goes on, and an interruption "
                    "would resume from the last checkpoint that was saved. Free some space there."
                )

    def callback(self, snapshot: Callable[[], Checkpoint]) -> Callback:
        """Saves `snapshot()` at batch ends. Put it last; even so it runs before the module's `on_train_batch_end`."""
        return _Saver(lambda: self.save(snapshot()), self.seconds) if self.ranks.is_first else Callback()


class _Saver(Callback):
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
