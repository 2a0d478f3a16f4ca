"""The process's stop flag. A signal sets it, and the job looks at it wherever it can save and resume."""

import atexit
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import NoReturn

from mine.errors import Interrupted

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
EXIT_INTERRUPTED = 75  # EX_TEMPFAIL
_IMPATIENCE_SECONDS = 2.0  # launchers repeat a Ctrl-C at once; only a later one comes from the user


class StopFlag:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._since = 0.0
        self._at_once = False

    def listen(self) -> None:
        """Take over the stop signals. That is for the command line to do, never for a library call."""
        for number in STOP_SIGNALS:
            signal.signal(number, self._handle)
            atexit.register(signal.signal, number, signal.SIG_IGN)  # or Python's shutdown lets one change the exit code
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def deliver(self, number: int) -> None:
        """Pass on, from any thread, a signal that another of the job's processes received."""
        if self.signal is None:
            os.kill(os.getpid(), number)

    def raise_if_set(self) -> None:
        if self.signal is not None:
            raise Interrupted(f"Stopped by {self.signal.name}.")

    @contextmanager
    def at_once(self, enabled: bool = True) -> Iterator[None]:
        """Stop in the middle of this block, which has nothing to save; with False, wait for the next look."""
        before, self._at_once = self._at_once, enabled
        try:
            if enabled:
                self.raise_if_set()
            yield
        finally:
            self._at_once = before
        if before and not enabled:
            self.raise_if_set()  # one that came after the block's last look

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._since = signal.Signals(number), time.monotonic()
            if self._at_once:
                self.raise_if_set()
        elif number == signal.SIGINT and time.monotonic() - self._since > _IMPATIENCE_SECONDS:
            os._exit(EXIT_INTERRUPTED)  # as safe as kill -9: every file is replaced atomically


@contextmanager
def held_back() -> Iterator[None]:
    """A process that is started in this block gets its stop signals once it calls `listen`, and cannot die of them."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def exit_now(code: int) -> NoReturn:
    """Without the interpreter's shutdown, so from any thread, whatever the others wait for, and in an atexit hook."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


stop = StopFlag()
