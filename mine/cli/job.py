"""A job as its user sees it: what was read, the answer, where to find more, and an exit code.

torch loads only once the input is found, so that a typo fails quickly.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from mine.cli.exits import complain, explain
from mine.cluster import slurm
from mine.cluster.signals import EXIT_INTERRUPTED, stop
from mine.cluster.supervisor import supervise
from mine.cluster.world import detect_launch, own_ranks
from mine.config.compose import validate
from mine.config.questions import WITHOUT_TARGET
from mine.config.settings import Settings
from mine.data.settings import DataSettings, FileData, TaskData
from mine.errors import InputError, Interrupted
from mine.jobs.folder import as_first_asked, is_finished
from mine.tracking.commands import dashboard_command
from mine.tracking.origin import Origin, runs_from

if TYPE_CHECKING:
    from mine.data.sources import Selection
    from mine.data.variables import Pairs
    from mine.questions.plans import Plan


def work(
    config: DictConfig | Mapping[str, Any],
    origin: Origin,
    rank: int | None = None,
    explain: Callable[[BaseException], int] = explain,
) -> int:
    """Do a job, and return its exit code. For many devices, this starts processes that call it with their `rank`."""
    is_first = not rank
    try:
        settings = as_first_asked(validate(config))
        if rank is None:
            local_ranks = own_ranks(settings.devices, settings.num_nodes)
            if not _is_alone(settings):
                return _supervise(local_ranks, settings, origin)
        was_finished = is_first and is_finished(Path(str(settings.output_dir)))
        asked, origin = _read(settings, _with_source(origin, settings.data), is_first, was_finished)

        from mine.data.variables import Pairs
        from mine.jobs.run import run_job
        from mine.questions.batch import ask

        with runs_from(origin):
            if isinstance(asked, Pairs):
                answer: object = run_job(asked, settings)
            else:
                answer = ask(asked, settings, aloud=True)
        if is_first:
            _print_answer(answer, settings, was_finished)
    except (Exception, Interrupted) as error:
        code = explain(error)
        if code == EXIT_INTERRUPTED:
            complain(slurm.requeue_after(stop.signal) or origin.resume_advice)
        return code
    return 0


def _is_alone(settings: Settings) -> bool:
    return settings.devices * settings.num_nodes == 1


def _supervise(ranks: list[int], settings: Settings, origin: Origin) -> int:
    """What can be refused is refused before any rank starts."""
    # A launcher's ranks meet first, so that they end together and one of them says why.
    if detect_launch() is None:
        with stop.at_once():
            if isinstance(settings.data, FileData):
                from mine.data.select import check_names

                check_names(settings.data)
            if settings.accelerator != "cpu":
                from mine.cluster.devices import wants_gpus

                wants_gpus(settings)
    attempt = f"{origin.number}.{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    config = settings.model_dump(mode="json")
    return supervise("mine.cli.rank", ranks, {"config": config, "origin": asdict(origin), "attempt": attempt})


def _read(settings: Settings, origin: Origin, is_first: bool, was_finished: bool) -> tuple["Pairs | Plan", Origin]:
    """The rows of one question, or the plan of many. The other ranks leave speaking and stopping to the first."""
    from mine.data.build import build_pairs
    from mine.data.describe import describe
    from mine.data.load import load_inputs

    with stop.at_once(is_first):
        inputs = load_inputs(_data_to_read(settings), settings.seed)

    from mine.cluster.devices import check_device, describe_device, local_device, world_size
    from mine.pipeline import describe_estimator
    from mine.questions.planning import plan

    check_device(settings)
    if is_first and not was_finished:
        others = "" if _is_alone(settings) else f", the first of {world_size(settings)} devices"
        print(f"Device: {describe_device(local_device(settings))}{others}", flush=True)
    with stop.at_once(is_first):
        if settings.question.kind != "single":
            return plan(inputs, settings), origin
        pairs = build_pairs(inputs, settings.data, settings.progress and is_first)
    if is_first:
        print(describe(pairs), describe_estimator(pairs, settings), sep="\n", flush=True)
    return pairs, replace(origin, columns={"x": _columns(inputs.x), "y": _columns(inputs.y)})


def _data_to_read(settings: Settings) -> DataSettings:
    """Without data.x, a screen or a selection takes every other array of a file too. With no target, y is x."""
    data, takes_all = settings.data, settings.question.kind in ("screen", "select")
    if settings.question.kind in WITHOUT_TARGET and isinstance(data, FileData):
        if data.y or data.y_path:
            raise InputError(f"question={settings.question.kind} has no y. Name all its columns with data.x.")
        path, columns = data.x_path or data.path, data.x or ("*",)
        return data.model_copy(update={"x": columns, "y": columns, "y_path": path})
    if takes_all and isinstance(data, FileData) and data.x is None and (data.y or data.y_path):
        return data.model_copy(update={"x": ("*",)})
    return data


def _with_source(origin: Origin, data: DataSettings) -> Origin:
    if isinstance(data, FileData):
        files = {"x": data.x_path or data.path, "y": data.y_path or data.path, "given": data.path or data.y_path}
        return replace(origin, files={side: file for side, file in files.items() if file})
    return replace(origin, built_in=data.name if isinstance(data, TaskData) else data.source)


def _columns(selection: "Selection") -> tuple[str, ...]:
    """An array without a name goes by its side's."""
    is_one_array = len(selection.names) == 1 and not selection.source.named
    return (selection.role,) if is_one_array else tuple(map(selection.label, selection.names))


def _print_answer(answer: object, settings: Settings, was_finished: bool) -> None:
    print(f"\n{answer}\n")
    if was_finished:
        print("This run had already finished, so that is its stored result.")
    print(f"Results:   {settings.output_dir}", flush=True)
    if settings.tracking.enabled:
        print(f"Dashboard: {dashboard_command()}", flush=True)
