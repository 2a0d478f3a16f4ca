"""A job as its user sees it: what was read, the answer, and where to find more."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mine.cli.exits import complain, explain
from mine.cluster import slurm
from mine.cluster.signals import EXIT_INTERRUPTED, stop
from mine.config.settings import Settings
from mine.data.settings import DataSettings, FileData, TaskData
from mine.errors import Interrupted
from mine.jobs.folder import is_finished
from mine.tracking.commands import dashboard_command
from mine.tracking.origin import Origin, runs_from

if TYPE_CHECKING:
    from mine.data.sources import Selection


@dataclass(frozen=True)
class JobOptions:
    """What a job needs to know besides its settings."""

    resume_advice: str
    sweep: str | None
    swept: dict[str, str]  # the keys that the sweep varies, with this job's values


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


def check_names(settings: Settings) -> None:
    if isinstance(settings.data, FileData):
        from mine.data import select

        with stop.at_once():
            select.check_names(settings.data)


def answer(settings: Settings, options: JobOptions, aloud: bool) -> object:
    """The answer on rank 0, ready to print. torch loads only once the input is found, so that a typo fails quickly."""
    if settings.question.kind != "single":
        if _is_alone(settings):
            check_names(settings)
        _announce_device(settings, aloud)
        from mine.questions.run import run_questions

        with runs_from(_origin(settings.data, options)):
            return run_questions(settings, sweep=options.sweep)

    from mine.data.build import build_pairs
    from mine.data.describe import describe
    from mine.data.load import load_inputs

    with stop.at_once(aloud):  # the other ranks leave stopping to rank 0
        inputs = load_inputs(settings.data, settings.seed)
    _announce_device(settings, aloud)
    with stop.at_once(aloud):
        pairs = build_pairs(inputs, settings.data, settings.progress and aloud)
    origin = replace(_origin(settings.data, options), columns={"x": _columns(inputs.x), "y": _columns(inputs.y)})
    del inputs  # a text file's cells take more memory than its numbers

    from mine.jobs.run import run_job
    from mine.pipeline import describe_estimator

    if aloud:
        print(describe(pairs), describe_estimator(pairs, settings), sep="\n", flush=True)
    with runs_from(origin):
        return run_job(pairs, settings, sweep=options.sweep)


def _is_alone(settings: Settings) -> bool:
    return settings.devices * settings.num_nodes == 1


def _announce_device(settings: Settings, aloud: bool) -> None:
    from mine.cluster.devices import check_device, describe_device, local_device, world_size

    if _is_alone(settings):  # the supervisor of ranks has checked theirs
        check_device(settings)
    if aloud and not is_finished(Path(str(settings.output_dir))):
        others = "" if _is_alone(settings) else f", the first of {world_size(settings)} devices"
        print(f"Device: {describe_device(local_device(settings))}{others}", flush=True)


def _origin(data: DataSettings, options: JobOptions) -> Origin:
    if isinstance(data, FileData):
        files = dict.fromkeys(filter(None, [data.x_path, data.y_path, data.path]))
        return Origin(files=tuple(files), swept=options.swept)
    return Origin(built_in=data.name if isinstance(data, TaskData) else data.source, swept=options.swept)


def _columns(selection: "Selection") -> tuple[str, ...]:
    """An array without a name goes by its side's."""
    is_one_array = len(selection.names) == 1 and not selection.source.named
    return (selection.role,) if is_one_array else tuple(map(selection.label, selection.names))


def _answer_aloud(settings: Settings, options: JobOptions) -> None:
    was_finished = is_finished(Path(str(settings.output_dir)))
    print(f"\n{answer(settings, options, aloud=True)}\n")
    if was_finished:
        print("This run had already finished, so that is its stored result.")
    print(f"Results:   {settings.output_dir}", flush=True)
    if settings.tracking.enabled:
        print(f"Dashboard: {dashboard_command()}", flush=True)
