"""A job's MLflow run: what it is called, and what it is told of the result."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.loggers import Logger

import mine
from mine.cluster.devices import describe_device, local_device
from mine.config.questions import WITHOUT_TARGET
from mine.config.settings import Settings
from mine.data.variables import Pairs
from mine.errors import InputError
from mine.reporting.names import short_names
from mine.result import BY_ROW_FILES, Result
from mine.tracking import labels
from mine.tracking.amend import amend
from mine.tracking.origin import current_origin
from mine.tracking.pyfunc import frame_columns
from mine.tracking.record import Record
from mine.tracking.tracker import Tracker


def open_run(folder: Path, pairs: Pairs, digest: str, settings: Settings, parent: Path | None) -> Tracker:
    """The run of one estimate. In a batch, `tracking.run_name` says which of its questions this is."""
    origin, name = current_origin(), settings.tracking.run_name
    question = labels.question(pairs, origin)
    if parent and name:
        name = question if question == labels.question(pairs, origin, short_names([name])) else f"{name}: {question}"
    datasets = labels.datasets(pairs, digest, origin)
    return _open(folder, settings, question, name, parent, datasets, labels.column_names(pairs))


def has_run(folder: Path) -> bool:
    return Record(folder.resolve()).size() > 0


def batch_opener(folder: Path, first: Pairs, names: Sequence[str], settings: Settings) -> Callable[[], Tracker]:
    """For the parent of a batch's runs. `first` has the rows of one question, and `names` say what all ask about."""
    kind, origin = settings.question.kind, current_origin()
    has_target = kind not in WITHOUT_TARGET
    x = names if kind in ("screen", "select") or not has_target else ()
    question = f"{kind}: {labels.question(first, origin, short_names(x)) if has_target else short_names(names)}"
    datasets = labels.datasets(first, uuid.uuid4().hex, origin, x)  # no one digest holds for all questions' rows
    datasets = [dataset for dataset in datasets if has_target or dataset["context"] != "y"]
    columns = [*names, *labels.column_names(first)]
    return partial(_open, folder, settings, question, settings.tracking.run_name, None, datasets, columns)


def _open(
    folder: Path,
    settings: Settings,
    question: str,
    name: str | None,
    parent: Path | None,
    datasets: Sequence[Mapping[str, str]],
    columns: Iterable[str],
) -> Tracker:
    origin, device = current_origin(), describe_device(local_device(settings))
    tags: dict[str, Any] = {"device": device, labels.QUESTION_TAG: question, labels.RESUME_TAG: origin.resume_advice}
    if origin.swept and not parent:
        tags |= {labels.SWEPT_TAG: origin.swept, labels.SWEEP_SIZE_TAG: origin.sweep_size}
        swept = labels.swept_name(origin.swept)  # first, because the table of runs cuts a name's end off
        question, name = f"{swept}: {question}", name and f"{swept}: {name}"
    experiment, params = settings.tracking.experiment, settings.model_dump(mode="json")
    return Tracker(
        folder,
        experiment,
        name,
        params,
        tags,
        parent,
        origin.sweep,
        default_name=question,
        datasets=datasets,
        names=columns,
    )


class LazyRun(Logger):
    """The job's MLflow run, if tracking is on. It opens on first use, so input that is refused leaves none behind.

    As a context manager, it records how the block ended.
    """

    name = "mine"
    version = 0

    def __init__(self, opener: Callable[[], Tracker] | None) -> None:
        super().__init__()
        self._opener = opener
        self._tracker: Tracker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._tracker is None and isinstance(error, InputError):
            return
        if (tracker := self._open()) and error is None:
            tracker.close("FINISHED")
        elif tracker:
            tracker.close("FAILED" if isinstance(error, Exception) else "KILLED", f"{type(error).__name__}: {error}")

    def start(self) -> None:
        self._open()

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The tracker is given the whole config when it opens."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if tracker := self._open():
            tracker.log_metrics(metrics, step)

    @property
    def run_id(self) -> str | None:
        return tracker.run_id if (tracker := self._open()) else None

    def report(self, result: Result, path: Path, files: Sequence[Path]) -> None:
        """`files` are the result's, in the output folder `path`."""
        if tracker := self._open():
            tracker.log_metrics(result.metrics())
            codes = ", ".join(dict.fromkeys(warning.code for warning in result.warnings))
            tags = {labels.WARNINGS_TAG: codes or "none"} | (
                {labels.CONDITIONAL_TAG: "true"} if result.conditional else {}
            )
            tracker.describe(str(result), tags)
            tracker.log_artifacts(file for file in files if file.name not in BY_ROW_FILES.values())
            with suppress(InputError):  # there is no critic, or it names the user's own code
                tracker.log_model(frame_columns(mine.load_critic(path).schemas, current_origin().columns))

    def report_batch(
        self, summary: str, counts: Mapping[str, float], files: Sequence[Path], p_adjusted: Mapping[Path, float]
    ) -> None:
        """`p_adjusted` goes by the questions' folders."""
        if tracker := self._open():
            tracker.log_metrics(counts)
            tracker.describe(summary)
            tracker.log_artifacts(files)
            for folder, p_value in p_adjusted.items():
                amend(folder, metrics={"p_adjusted": p_value}, step=0)

    def _open(self) -> Tracker | None:
        if self._tracker is None and self._opener is not None:
            self._tracker = self._opener()
        return self._tracker
