"""One estimate as a job: it owns an output folder, resumes from it, and tells MLflow the truth about how it ended."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mine import pipeline
from mine.cluster.devices import job_ranks
from mine.cluster.ranks import ALONE, Ranks
from mine.cluster.signals import stop
from mine.config.settings import Settings
from mine.data.describe import fingerprint
from mine.data.variables import Pairs
from mine.errors import InputError
from mine.estimators.pretrained import passes_kept, with_revisions
from mine.jobs.folder import JobFolder, claim, is_finished
from mine.jobs.tracked import LazyRun, has_run, open_run
from mine.result import Result
from mine.training.checkpoints import Checkpoints

# These leave the number as it is, so they may differ when a run resumes.
FREE_KEYS = {"output_dir", "progress", "checkpoint_seconds", "tracking", "health"}


class Claim(NamedTuple):
    folder: JobFolder
    is_finished: bool


def run_job(
    pairs: Pairs, settings: Settings, *, ranks: Ranks | None = None, parent: Path | None = None
) -> Result | None:
    """Estimate into `settings.output_dir`, or return the result that is already there. None on later ranks.

    The MLflow run is nested under that of the folder `parent`, or else grouped with the other jobs of its sweep.
    """
    ranks = ranks or job_ranks(settings)
    if settings.output_dir is None:
        return pipeline.run(pairs, settings, ranks=ranks)
    with stop.at_once(ranks.is_first):
        data = input_fingerprint(pairs, settings)
    with claim_together(settings, data, ranks, keep=parent is not None) as (folder, was_finished):
        if was_finished:
            return Result.read(folder.path) if ranks.is_first else None
        checkpoints = Checkpoints(folder.path, settings.checkpoint_seconds)
        if not ranks.is_first:
            return pipeline.run(pairs, settings, ranks=ranks, checkpoints=checkpoints)
        opener = partial(open_run, folder.path, pairs, data, settings, parent)
        with passes_kept(checkpoints), LazyRun(opener if settings.tracking.enabled else None) as run:
            result = pipeline.run(pairs, settings, ranks=ranks, logger=run, checkpoints=checkpoints)
            assert result is not None
            run.report(result, folder.path, result.write(folder.path, run.run_id))
        folder.write(finished=True)
        return result


def report_job(pairs: Pairs, result: Result, settings: Settings, parent: Path) -> None:
    """Gives an answer of a batch the folder and the MLflow run that it lacks."""
    data = input_fingerprint(pairs, settings)
    with claim_together(settings, data, ALONE, keep=True) as (folder, was_finished):
        if was_finished and (has_run(folder.path) or not settings.tracking.enabled):
            return
        folder.write(finished=False)
        opener = partial(open_run, folder.path, pairs, data, settings, parent)
        with LazyRun(opener if settings.tracking.enabled else None) as run:
            run.report(result, folder.path, result.write(folder.path, run.run_id))
        folder.write(finished=True)


def input_fingerprint(pairs: Pairs, settings: Settings) -> str:
    return with_revisions(fingerprint(pairs), settings.encoder)


@contextmanager
def claim_together(settings: Settings, data: str, ranks: Ranks, keep: bool = False) -> Iterator[Claim]:
    """The first rank holds the output folder, and tells the others. `data` and `keep` are as for `claim`."""

    def claim_if_first() -> Claim | None:
        if not ranks.is_first:
            return None
        path = Path(str(settings.output_dir)).expanduser()
        folder = stack.enter_context(claim(path, settings.model_dump(mode="json", exclude=FREE_KEYS), data, keep))
        return Claim(folder, is_finished(path))

    all_data = ranks.gather(lambda: data)
    if others := [rank for rank, theirs in enumerate(all_data) if theirs != all_data[0]]:
        raise InputError(f"Rank {others[0]} read other data than rank 0. Give every node the same files and seed.")
    with ExitStack() as stack:
        first, *_ = ranks.gather(claim_if_first)
        assert first is not None
        yield first
