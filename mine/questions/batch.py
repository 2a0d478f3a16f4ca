"""Asks a batch's questions one after another. Each is a job in a subfolder, so the batch resumes as they do."""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from mine import pipeline
from mine.cluster.folder import claim
from mine.data.describe import describe, describe_variable
from mine.data.variables import Pairs
from mine.errors import GradientHealthError, InputError
from mine.job import FREE_KEYS, run_job
from mine.questions.answers import Answers, collect
from mine.questions.plans import Question
from mine.questions.settings import Single
from mine.result import Result
from mine.settings import Settings
from mine.training.hardware import global_rank, world_size

if TYPE_CHECKING:
    from mine.reporting.tracking import Tracker


def ask(questions: list[Question], settings: Settings, sweep: str | None = None, aloud: bool = False) -> Answers | None:
    """None on ranks above 0. If no question can be answered, the first one's error is raised."""
    leads = global_rank(settings) == 0
    folder = Path(settings.output_dir).expanduser() if settings.output_dir and leads else None
    parent = _Parent(folder, settings, sweep)
    with ExitStack() as stack:
        if folder:
            names = hashlib.sha256(ascii([question.name for question in questions]).encode()).hexdigest()[:16]
            config = settings.model_dump(mode="json", exclude=FREE_KEYS)
            stack.enter_context(claim(folder, config, names))  # each question checks its own values
        try:
            results, errors = _ask_each(questions, settings, parent, _say if aloud and leads else lambda _: None)
            answers = collect(questions, results, errors) if leads else None
            parent.finish(answers.write(folder) if answers and folder else [], len(results), len(errors))
        except BaseException as error:
            parent.abandon(error)
            raise
    return answers


def _say(text: str) -> None:
    print(text, flush=True)


def _ask_each(
    questions: list[Question], settings: Settings, parent: "_Parent", say: Callable[[str], None]
) -> tuple[dict[str, Result], dict[str, str]]:
    # Ranks stay in step only through errors that all of them meet.
    survivable = (Exception,) if world_size(settings) == 1 else (InputError, GradientHealthError)
    results: dict[str, Result] = {}
    errors: dict[str, Exception] = {}
    for index, question in enumerate(questions):
        heading = f"[{index + 1}/{len(questions)}] {question.name}"
        own = _settings_for(question, index, settings)
        try:
            pairs = question.pairs()
            if len(errors) == index:
                say(f"For {question.name!r}: {describe(pairs)}\n{pipeline.describe_encoders(pairs, own)}\n")
            say(f"{heading}: {_brief(pairs, question)}")
            if result := run_job(pairs, own, parent=parent.open()):
                results[question.name] = result
        except OSError:
            raise  # a full disk is no fault of the question
        except survivable as error:
            errors[question.name] = error.with_traceback(None) if errors else error  # a traceback holds the data
            say(f"{heading}: failed")
    if len(errors) == len(questions):
        raise next(iter(errors.values()))
    return results, {name: _cause(error) for name, error in errors.items()}


def _brief(pairs: Pairs, question: Question) -> str:
    return f"{len(pairs):,} rows" + (f"; {describe_variable(pairs.x, 'x')}" if question.lag is None else "")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError | GradientHealthError) else f"{type(error).__name__}: {error}"


def _settings_for(question: Question, index: int, settings: Settings) -> Settings:
    name = f"{index:03d}-{re.sub(r'[^A-Za-z0-9-]+', '_', question.name)[:40]}"
    return settings.model_copy(
        update={
            "question": Single(kind="single"),
            "output_dir": settings.output_dir and str(Path(settings.output_dir, name)),
            "tracking": settings.tracking.model_copy(update={"run_name": question.name[:200]}),
        }
    )


class _Parent:
    """The batch's own MLflow run. It opens with the first question that has usable data."""

    def __init__(self, folder: Path | None, settings: Settings, sweep: str | None) -> None:
        self._folder, self._settings, self._sweep = folder, settings, sweep
        self._tracker: Tracker | None = None

    def open(self) -> "Tracker | None":
        tracking = self._settings.tracking
        if self._tracker is None and self._folder and tracking.enabled:
            from mine.reporting.tracking import Tracker

            params = self._settings.model_dump(mode="json")
            self._tracker = Tracker(self._folder, tracking.experiment, tracking.run_name, params, sweep=self._sweep)
        return self._tracker

    def finish(self, files: list[Path], answered: int, failed: int) -> None:
        if self._tracker:
            self._tracker.log_metrics({"questions_answered": answered, "questions_failed": failed})
            self._tracker.log_artifacts(files)
            self._tracker.close("FINISHED")

    def abandon(self, error: BaseException) -> None:
        if self._tracker:
            self._tracker.close(
                "FAILED" if isinstance(error, Exception) else "KILLED", f"{type(error).__name__}: {error}"
            )
