"""One estimate as a job: it owns an output folder, resumes from it, and tells MLflow the truth about how it ended."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist
from lightning.pytorch.loggers import Logger

from mine import pipeline
from mine.cluster.folder import JobFolder, claim, is_finished
from mine.data.describe import fingerprint
from mine.data.variables import Pairs
from mine.errors import InputError
from mine.reporting.tracking import Tracker
from mine.result import Result
from mine.settings import Settings
from mine.training.checkpoints import Checkpoints
from mine.training.hardware import describe_device, global_rank, local_device, world_size

# These leave the number as it is, so they may differ when a run resumes.
FREE_KEYS = {"output_dir", "progress", "checkpoint_seconds", "tracking", "health"}


def run_job(
    pairs: Pairs, settings: Settings, *, parent: Tracker | None = None, sweep: str | None = None
) -> Result | None:
    """Estimate into `settings.output_dir`, or return the result that is already there. None on ranks above 0.

    The MLflow run is nested under `parent`, or else grouped with the other jobs of the same `sweep`.
    """
    if settings.output_dir is None:
        return pipeline.run(pairs, settings)
    data = fingerprint(pairs)
    if global_rank(settings) > 0:
        path = _agree(None, data, settings)
        return None if path is None else pipeline.run(pairs, settings, checkpoints=_checkpoints(path, settings))

    path = Path(settings.output_dir).expanduser()
    with ExitStack() as stack:
        unfinished = None
        try:
            folder = stack.enter_context(claim(path, settings.model_dump(mode="json", exclude=FREE_KEYS), data))
            unfinished = None if is_finished(path) else path
        finally:  # the other ranks are waiting to hear, whatever happened
            _agree(unfinished, data, settings)
        if unfinished is None:
            return Result.read(path)
        tracking, params = settings.tracking, settings.model_dump(mode="json")
        tags = {"device": describe_device(local_device(settings))}
        opener = partial(Tracker, path, tracking.experiment, tracking.run_name, params, tags, parent, sweep)
        return _estimate(pairs, settings, folder, _Run(opener if tracking.enabled else None))


def _estimate(pairs: Pairs, settings: Settings, folder: JobFolder, run: "_Run") -> Result:
    try:
        result = pipeline.run(pairs, settings, logger=run, checkpoints=_checkpoints(folder.path, settings))
        assert result is not None
        run.report(result, folder.path)
    except BaseException as error:
        if run.has_started or not isinstance(error, InputError):
            run.close("FAILED" if isinstance(error, Exception) else "KILLED", f"{type(error).__name__}: {error}")
        raise
    run.close("FINISHED")
    folder.write_identity(finished=True)
    return result


def _agree(path: Path | None, data: str, settings: Settings) -> Path | None:
    """Rank 0's folder, or None if it has no work to do; and a check that all ranks have read the same data."""
    if world_size(settings) == 1:
        return path
    answers: list[Any] = [None] * world_size(settings)
    dist.all_gather_object(answers, (path, data))
    if others := [rank for rank, (_, theirs) in enumerate(answers) if theirs != answers[0][1]]:
        raise InputError(f"Rank {others[0]} read other data than rank 0. Give every node the same files and seed.")
    return answers[0][0]


def _checkpoints(path: Path, settings: Settings) -> Checkpoints:
    return Checkpoints(path, settings.checkpoint_seconds, global_rank(settings), world_size(settings))


class _Run(Logger):
    """The job's MLflow run, if tracking is on. It opens on first use, so input that is refused leaves none behind."""

    name = "mine"
    version = 0

    def __init__(self, opener: Callable[[], Tracker] | None) -> None:
        super().__init__()
        self._opener = opener
        self._tracker: Tracker | None = None

    @property
    def has_started(self) -> bool:
        return self._tracker is not None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The tracker is given the whole config when it opens."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if tracker := self._open():
            tracker.log_metrics(metrics, step)

    def report(self, result: Result, path: Path) -> None:
        tracker = self._open()
        files = result.write(path, tracker.run_id if tracker else None)
        if tracker:
            tracker.log_metrics(result.metrics())
            tracker.log_artifacts(files)

    def close(self, status: Literal["FINISHED", "FAILED", "KILLED"], reason: str | None = None) -> None:
        if tracker := self._open():
            tracker.close(status, reason)

    def _open(self) -> Tracker | None:
        if self._tracker is None and self._opener is not None:
            self._tracker = self._opener()
        return self._tracker
