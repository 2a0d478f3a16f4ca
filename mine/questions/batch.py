"""Asks a batch's questions. Each is a job in a subfolder, so the batch resumes as they do."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from mine import pipeline
from mine.cluster.devices import job_ranks
from mine.cluster.ranks import ALONE, Ranks
from mine.cluster.signals import stop
from mine.config.questions import Single
from mine.config.settings import Settings
from mine.data.describe import describe, describe_variable
from mine.data.variables import Pairs
from mine.errors import GradientHealthError, InputError
from mine.jobs.run import claim_together, run_job
from mine.jobs.tracked import open_batch_run
from mine.questions.answers import Answers, collect
from mine.questions.picking import Picker, for_picking
from mine.questions.plans import Plan, Question
from mine.result import Result


def ask(
    plan: Plan | list[Question], settings: Settings, sweep: str | None = None, aloud: bool = False
) -> Answers | None:
    """None on all ranks but the first. If no question can be answered, the first one's error is raised."""
    ranks, folder, parent = job_ranks(settings), None, None
    plan = plan if isinstance(plan, Plan) else Plan(plan)
    questions = plan.questions
    with ExitStack() as stack:
        if settings.output_dir:  # each question checks its own values
            names = hashlib.sha256((ascii([own.name for own in questions]) + plan.fingerprint()).encode()).hexdigest()[
                :16
            ]
            claimed = claim_together(settings, names, ranks, stack)
            folder, settings = claimed.folder.path, claimed.settings
        if ranks.is_first:
            first = _first_usable(questions, settings, aloud)
            if folder and settings.tracking.enabled:
                parent = open_batch_run(folder, first, [question.name for question in questions], settings, sweep)
            del first  # a question's rows are in memory only during its turn
        try:
            ranks.gather(lambda: None)  # the parent run must be on record before another rank's run names it
            if plan.choose:
                ask_quietly = partial(_ask_all, settings=for_picking(settings), ranks=ranks, folder=None, aloud=False)
                questions = plan.choose(Picker(ask_quietly, ranks, folder, _speaker(aloud and ranks.is_first)))
            results, errors = _ask_all(questions, settings, ranks, folder, aloud)
            if not ranks.is_first:
                return None
            answers = collect(questions, results, errors, plan)
            files = answers.write(folder) if folder else []
        except BaseException as error:
            if parent:
                parent.close("FAILED" if isinstance(error, Exception) else "KILLED", f"{type(error).__name__}: {error}")
            raise
        if parent:
            parent.log_metrics({"questions_answered": len(results), "questions_failed": len(errors)})
            parent.describe(str(answers))
            parent.log_artifacts(files)
            parent.close("FINISHED")
    return answers


def _speaker(aloud: bool) -> Callable[[str], None]:
    """A line is one write, so that the lines of several ranks do not mix."""
    return lambda text: print(text + "\n", end="", flush=True) if aloud else None


def _first_usable(questions: Sequence[Question], settings: Settings, aloud: bool) -> Pairs:
    """Data that no question can use is refused here, before a run is opened."""
    errors = []
    with stop.at_once():
        for question in questions:
            try:
                pairs = question.pairs()
                estimator = pipeline.describe_estimator(pairs, settings)
                _speaker(aloud)(f"For {question.name!r}: {describe(pairs)}\n{estimator}\n")
                return pairs
            except InputError as error:
                errors.append(error.with_traceback(None))  # a traceback holds the data
    raise errors[0]


def _ask_all(
    questions: list[Question], settings: Settings, ranks: Ranks, folder: Path | None, aloud: bool
) -> tuple[dict[str, Result], dict[str, str]]:
    """With enough questions, each rank answers its own, alone. Otherwise all ranks work on each."""
    is_spread = settings.parallel == "auto" and len(questions) >= ranks.size
    askers, together = (ranks, ALONE) if is_spread else (ALONE, ranks)
    settings = settings.model_copy(update={"progress": settings.progress and askers.size == 1})
    say = _speaker(aloud and together.is_first)
    # Ranks stay in step only through errors that all of them meet.
    survivable = (Exception,) if together.size == 1 else (InputError, GradientHealthError)

    def ask_own() -> dict[int, Result | Exception | None]:
        outcomes: dict[int, Result | Exception | None] = {}
        for index in askers.first_come("questions", len(questions)):
            question = questions[index]
            heading = f"[{index + 1}/{len(questions)}] {question.name}"
            try:
                with stop.at_once(together.is_first):
                    pairs = question.pairs()
                say(f"{heading}: {_brief(pairs, question)}")
                own = _settings_for(question, index, settings)
                outcomes[index] = run_job(pairs, own, ranks=together, parent=folder)
            except OSError:
                raise  # a full disk is no fault of the question
            except survivable as error:
                outcomes[index] = _portable(error) if outcomes or askers.size > 1 else error
                say(f"{heading}: failed")
        return outcomes

    outcomes = sorted(item for own in askers.gather(ask_own) for item in own.items())
    errors = {questions[index].name: own for index, own in outcomes if isinstance(own, Exception)}
    if len(errors) == len(questions):
        raise next(iter(errors.values()))
    results = {questions[index].name: own for index, own in outcomes if isinstance(own, Result)}
    return results, {name: _cause(error) for name, error in errors.items()}


class _QuestionError(RuntimeError):
    """Stands for an unforeseen error, in words."""


def _portable(error: Exception) -> Exception:
    """Without the traceback, which holds the data, and fit to send to another rank."""
    is_ours = isinstance(error, InputError | GradientHealthError)
    return error.with_traceback(None) if is_ours else _QuestionError(_cause(error))


def _brief(pairs: Pairs, question: Question) -> str:
    return f"{len(pairs):,} rows" + (f"; {describe_variable(pairs.x, 'x')}" if question.lag is None else "")


def _cause(error: Exception) -> str:
    is_told = isinstance(error, InputError | GradientHealthError | _QuestionError)
    return str(error) if is_told else f"{type(error).__name__}: {error}"


def _settings_for(question: Question, index: int, settings: Settings) -> Settings:
    name = f"{index:03d}-{re.sub(r'[^A-Za-z0-9-]+', '_', question.name)[:40]}"
    return settings.model_copy(
        update={
            "question": Single(kind="single"),
            "output_dir": settings.output_dir and str(Path(settings.output_dir, name)),
            "tracking": settings.tracking.model_copy(update={"run_name": question.name[:200]}),
        }
    )
