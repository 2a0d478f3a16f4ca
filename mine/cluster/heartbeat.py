"""Keeps the ranks of a job in touch, whatever their main threads are doing or waiting for.

Ten times a second a thread in each rank takes part in one tiny reduction. It carries a stop signal from any rank to
rank 0, and rank 0's exit code to all; and it fails at once if a rank has died, which NCCL would not notice.
"""

import signal
import threading
import time
from datetime import timedelta
from typing import NoReturn

import torch
import torch.distributed as dist

from mine.cluster.signals import exit_now, stop

_BEAT_SECONDS = 0.1
_GRACE_SECONDS = 20.0  # for rank 0 to record how the run ended
_SILENCE = timedelta(minutes=10)  # a rank that does not answer for so long counts as dead
_RUNNING = -1


class Heartbeat:
    def __init__(self, rank: int) -> None:
        """Start beating. The ranks must have met."""
        self._group = dist.new_group(backend="gloo", timeout=_SILENCE)
        self._rank = rank
        self._exit_code = _RUNNING
        self._lost = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True, name="heartbeat")
        self._thread.start()

    def lost_a_rank(self) -> bool:
        """Whether an error in the main thread is only the echo of another rank's death."""
        return self._lost.wait(10 * _BEAT_SECONDS)

    def end_all(self, code: int) -> NoReturn:
        """On rank 0: end every rank with this exit code."""
        self._exit_code = code
        if not self._lost.is_set():
            self._thread.join()
        exit_now(code)

    def await_end(self, seconds: float | None = None) -> None:
        """On the other ranks: wait for rank 0 to end this process. Returns only if it has not done so in time."""
        self._thread.join(seconds)

    def _beat(self) -> None:
        try:
            while (code := self._exchange()) == _RUNNING:
                time.sleep(_BEAT_SECONDS)
            time.sleep(_BEAT_SECONDS)  # a rank that left at once would look dead to those still reading
        except RuntimeError:
            self._lost.set()
            if self._rank == 0 and self._exit_code == _RUNNING:
                stop.deliver(signal.SIGTERM)
                time.sleep(_GRACE_SECONDS)
            code = 1 if self._exit_code == _RUNNING else self._exit_code
        exit_now(code)

    def _exchange(self) -> int:
        news = torch.tensor([stop.signal or 0, self._exit_code])
        dist.all_reduce(news, dist.ReduceOp.MAX, group=self._group)
        number, code = news.tolist()
        if number:
            stop.deliver(number)
        return code
