"""A job as its user sees it: what was read, the answer, and where to find more."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mine.cli.exits import complain, explain
from mine.cluster import slurm
from mine.cluster.signals import EXIT_INTERRUPTED, stop
from mine.config.settings import Settings
from mine.errors import Interrupted
from mine.jobs.folder import is_finished


@dataclass(frozen=True)
class JobOptions:
    """What a job needs to know besides its settings."""

    resume_advice: str
    sweep: str | None


def work(settings: Settings, options: JobOptions, explain: Callable[[BaseException], int] = explain) -> int:
    """Do the job as rank 0, and return its exit code."""
    try:
        _answer_aloud(settings, options)
    except (Exception, Interrupted) as error:
        code = explain(error)
        if code == EXIT_INTERRUPTED:
            complain(slurm.requeue_after(stop.signal) or options.resume_advice)
        return code
    return 0


def answer(settings: Settings, options: JobOptions, aloud: bool) -> object:
    """The answer on rank 0, ready to print. The imports wait until here, so that a mistyped key fails quickly."""
    if settings.question.kind != "single":
        from mine.questions.run import run_questions

        return run_questions(settings, sweep=options.sweep)

    from mine.data.describe import describe
    from mine.io.load import load_pairs
    from mine.jobs.run import run_job
    from mine.pipeline import describe_estimator

    with stop.at_once(aloud):  # the other ranks leave stopping to rank 0
        pairs = load_pairs(settings.data, settings.seed, settings.progress and aloud)
    if aloud:
        print(describe(pairs), describe_estimator(pairs, settings), sep="\n", flush=True)
    return run_job(pairs, settings, sweep=options.sweep)


def _answer_aloud(settings: Settings, options: JobOptions) -> None:
    from mine.cluster.devices import describe_device, local_device, world_size
    from mine.tracking.commands import dashboard_command

    was_finished = is_finished(Path(str(settings.output_dir)))
    if not was_finished:
        others = f", the first of {world_size(settings)} devices" if world_size(settings) > 1 else ""
        print(f"Device: {describe_device(local_device(settings))}{others}", flush=True)
    print(f"\n{answer(settings, options, aloud=True)}\n")
    if was_finished:
        print("This run had already finished, so that is its stored result.")
    print(f"Results:   {settings.output_dir}", flush=True)
    if settings.tracking.enabled:
        print(f"Dashboard: {dashboard_command()}", flush=True)
