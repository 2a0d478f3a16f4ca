"""Turns a skipped step into an account of it: where the NaN came from, the fix, and a file to reproduce it from."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from fsspec.core import url_to_fs
from torch import Tensor

from mine.health.findings import Finding, listed
from mine.health.locate import tensors_in
from mine.health.loop import Loop, Visit
from mine.health.replay import random_state, replay

FORMAT_VERSION = 1
KEPT_BYTES = 64 * 2**20
RESIZE_EVERY = 10  # batches

FIX = (
    "Keep that operation's inputs in its domain (clamp before log, sqrt, pow or a division, and use logsumexp for "
    "sums of exp), clean the data, or lower the learning rate."
)
FP16_FIX = "If only fp16 is affected, run that part under torch.autocast(enabled=False), or train in bf16."


class Account(NamedTuple):
    """One rank's replay: the source, if it found one, and whatever else there is to say."""

    source: str | None
    remarks: str


class Incidents:
    """Keeps the batches whose steps have not been judged yet, and investigates the bad ones."""

    def __init__(self, loop: Loop, steps: int) -> None:
        """`steps` is how many may pass before a step is judged."""
        self.loop, self.steps = loop, steps
        self.visits: deque[Visit] = deque(maxlen=1)
        self._batches = 0

    def keep(self, step: int, batch_idx: int, batch: Any) -> None:
        if self._batches % RESIZE_EVERY == 0:
            size = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(batch))
            room = min(self.steps * self.loop.batches_per_step, KEPT_BYTES // max(size, 1))
            self.visits = deque(self.visits, maxlen=max(1, room))
        self._batches += 1
        self.visits.append(Visit(step, batch_idx, batch, random_state(self.loop.device)))

    def explain(self, finding: Finding, step: int, norms: Mapping[str, float | None], scaled: bool) -> Finding:
        """The finding, with its source and fix. All ranks call this together."""
        names = [name for name, norm in norms.items() if norm is not None and not math.isfinite(norm)]
        reached = f" It reached the gradient of {listed(names, 3)}." if names else ""
        accounts = self._gather(self._investigate(step, self.loop.folder()))
        fp16 = f" {FP16_FIX}" if scaled else ""
        return dataclasses.replace(finding, message=f"{finding.message}{reached} {_tell(accounts)} {FIX}{fp16}")

    def _investigate(self, step: int, folder: str | None) -> Account:
        if not self.visits:
            return Account(None, "The batch was not replayed, as no call of model(...) was seen outside compiled code.")
        visits = [visit for visit in self.visits if visit.step == step]
        if self.loop.world_size > 1:  # the model may hold collectives, so each rank replays exactly once
            visits = visits[-1:] or [self.visits[-1]]
        if not visits:
            return Account(None, "The batch was too large to keep, so it was not replayed.")
        for visit in visits:
            try:
                source = replay(self.loop, visit)
            except Exception as error:  # the diagnosis must not hide the fault that it explains
                return Account(None, f"A replay of the batch failed with {error!r}. {self._save(visit, folder)}")
            if source:
                return Account(source, self._save(visit, folder))
        return Account(None, f"{self.loop.not_reproduced} {self._save(visits[-1], folder)}")

    def _gather(self, account: Account) -> list[Account]:
        everyone = [account] * self.loop.world_size
        if len(everyone) > 1:
            torch.distributed.all_gather_object(everyone, account)
        return everyone

    def _save(self, visit: Visit, folder: str | None) -> str:
        if folder is None:
            return "The batch was not saved, as this run has no output folder."
        rank = f"_rank{self.loop.rank}" if self.loop.world_size > 1 else ""
        path = f"{folder}/bad_batch_step{visit.step}{rank}.pt"
        record = {"format_version": FORMAT_VERSION, **vars(visit), "state_dict": self.loop.model.state_dict()}
        try:
            files, _ = url_to_fs(path)
            files.makedirs(folder, exist_ok=True)
            with files.open(path, "wb") as file:
                torch.save(_plain(record), file)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
            return f"The batch could not be saved ({error})."
        return f"The batch and the weights are in {path}."


def _tell(accounts: list[Account]) -> str:
    """A collective spreads one rank's NaN to all the others, so the rarest sources are the ones to tell."""
    sources = [account.source for account in accounts]
    ranks = [sources.index(source) for source, _ in Counter(filter(None, sources)).most_common()[::-1][:2]]
    where = {rank: f" on rank {rank}" if len(accounts) > 1 else "" for rank in ranks}
    told = [f"In a replay of the batch{where[rank]}, {sources[rank]}. {accounts[rank].remarks}" for rank in ranks]
    return " ".join(told) or accounts[0].remarks


def _plain(value: Any) -> Any:
    """Tensors and built-in containers only, so that the file loads with weights_only=True."""
    if isinstance(value, np.ndarray | np.generic):
        return torch.tensor(value) if value.dtype.kind in "biufc" else _plain(value.tolist())
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)  # a view would bring the whole data set with it
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
    return value if type(value) in (bool, int, float, str, bytes, type(None)) else repr(value)
