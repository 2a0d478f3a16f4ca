"""The processes that share a piece of work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
import torch.distributed as dist

from mine.errors import GradientHealthError, InputError, Interrupted

T = TypeVar("T")
FORESEEN = (InputError, GradientHealthError, Interrupted, OSError)


@dataclass(frozen=True)
class Ranks:
    """Either all of torch.distributed's processes, or this one alone."""

    rank: int = 0
    size: int = 1
    per_node: int = 1
    store: ClassVar[dist.Store]  # the one in which the processes met
    agreed_device: ClassVar[torch.device | None] = None  # this process's, once many have compared theirs

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's run of the items. The first ranks take one more, and the last may get none."""
        least, extra = divmod(len(items), self.size)
        start = self.rank * least + min(self.rank, extra)
        return items[start : start + least + (self.rank < extra)]

    def first_come(self, name: str, count: int) -> Iterator[int]:
        """Each number under `count` goes to the rank that asks next, so that none waits while work is left."""
        if self.size == 1:
            yield from range(count)
        else:
            while (taken := self.store.add(name, 1)) <= count:
                yield taken - 1

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Each rank runs its own `work`, and all get every answer, or the first foreseen error once all have ended.

        So no rank is left waiting for one that failed, nor cut off while it saves.
        """
        if self.size == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.size
        try:
            answer: T | BaseException = work()
        except FORESEEN as error:
            answer = error
        dist.all_gather_object(outcomes, answer)
        for outcome in outcomes:
            if isinstance(outcome, FORESEEN):
                raise outcome
        return outcomes


ALONE = Ranks()
