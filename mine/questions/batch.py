"""Asks a batch's questions. Each is a job in a subfolder, so the batch resumes as they do."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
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
from mine.jobs.folder import JobFolder, stored_fingerprint
from mine.jobs.run import claim_together, input_fingerprint, run_job
from mine.jobs.tracked import LazyRun, batch_opener
from mine.questions.answers import Answers, collect
from mine.questions.picking import Picker, for_picking
from mine.questions.plans import Plan, Question
from mine.result import Result


def ask(plan: Plan, settings: Settings, sweep: str | None = None, aloud: bool = False) -> Answers | None:
    """None on all ranks but the first. If no question can be answered, the first one's error is raised."""
    ranks, questions = job_ranks(settings), plan.questions
    folder, was_finished, opener = None, False, None
    say = partial(_say, aloud and ranks.is_first)
    with ExitStack() as stack:
        if settings.output_dir:
            with stop.at_once(ranks.is_first):
                digest = _digest(plan)
            folder, was_finished = stack.enter_context(claim_together(settings, digest, ranks))
        path = folder.path if folder else None
        if ranks.is_first:
            name, pairs = _first_usable(questions, settings)
            say(f"For {name!r}: {describe(pairs)}\n{pipeline.describe_estimator(pairs, settings)}\n")
            if path and settings.tracking.enabled and not was_finished:
                opener = batch_opener(path, pairs, [question.name for question in questions], settings, sweep)
            del pairs  # a question's rows are in memory only during its turn
        with LazyRun(opener) as run:
            asker = _Asker(settings, ranks, run, path, aloud)
            if plan.choose:
                quick = replace(asker, settings=for_picking(settings), folder=None, aloud=False)
                questions = plan.choose(Picker(quick.ask_all, ranks, path, say))
            if folder:
                ranks.gather(lambda: _check_data(questions, settings, folder, was_finished) if ranks.is_first else None)
            results, errors = asker.ask_all(questions)
            if not ranks.is_first:
                return None
            answers = collect(replace(plan, questions=questions), results, errors)
            if path and not was_finished:
                counts = {"questions_answered": len(results), "questions_failed": len(errors)}
                folders = {question.name: path / _subfolder(question, at) for at, question in enumerate(questions)}
                adjusted = answers.table[["question", "p_adjusted"]].dropna().to_numpy()
                run.report_batch(str(answers), counts, answers.write(path), {folders[name]: p for name, p in adjusted})
        if folder and not was_finished:
            folder.write(finished=True)
    return answers


def _digest(plan: Plan) -> str:
    """Which questions these are. Their data is told apart by their subfolders."""
    names = ascii([question.name for question in plan.questions])
    return hashlib.sha256((names + plan.fingerprint()).encode()).hexdigest()[:16]


def _say(aloud: bool, line: str) -> None:
    if aloud:
        print(line + "\n", end="", flush=True)  # one write, so that the lines of several ranks do not mix


def _first_usable(questions: Sequence[Question], settings: Settings) -> tuple[str, Pairs]:
    """Data that no question can use is refused here, before a run is opened."""
    errors = []
    with stop.at_once():
        for question in questions:
            try:
                pairs = question.pairs()
                pipeline.describe_estimator(pairs, settings)
                return question.name, pairs
            except InputError as error:
                errors.append(error.with_traceback(None))  # a traceback holds the data
    raise errors[0]


def _check_data(questions: Sequence[Question], settings: Settings, folder: JobFolder, is_finished: bool) -> None:
    """Refuses data that has changed since a question was asked, before anything is written.

    In a finished batch, a question without a subfolder is one whose rows could not be read.
    """
    with stop.at_once():
        for index, question in enumerate(questions):
            stored, live = stored_fingerprint(folder.path / _subfolder(question, index)), None
            if stored is None and not is_finished:
                continue
            with suppress(InputError):
                live = input_fingerprint(question.pairs(), settings)
            if live != stored:
                raise folder.changed_data(f"the input of {question.name!r}")


@dataclass(frozen=True)
class _Asker:
    settings: Settings
    ranks: Ranks
    run: LazyRun  # the parent of the questions' runs
    folder: Path | None
    aloud: bool
    rounds: "count[int]" = field(default_factory=count)  # each has its own queue, from which the ranks take questions

    def ask_all(self, questions: list[Question]) -> tuple[dict[str, Result], dict[str, str]]:
        """With enough questions, each rank answers some of them, alone. Otherwise all ranks work on each."""
        self.ranks.gather(self.run.start)  # it must be on record before another rank's run names it
        is_spread = self.settings.parallel == "auto" and len(questions) >= self.ranks.size
        askers, together = (self.ranks, ALONE) if is_spread else (ALONE, self.ranks)
        shares = askers.gather(lambda: self._ask_share(questions, askers, together))
        outcomes = {questions[index].name: found for index, found in sorted(item for part in shares for item in part)}
        errors = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Exception)}
        if len(errors) == len(questions):
            raise next(iter(errors.values()))
        results = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Result)}
        return results, {name: _cause(error) for name, error in errors.items()}

    def _ask_share(
        self, questions: list[Question], askers: Ranks, together: Ranks
    ) -> list[tuple[int, Result | Exception | None]]:
        settings = self.settings.model_copy(update={"progress": self.settings.progress and askers.size == 1})
        say = partial(_say, self.aloud and together.is_first)
        # Ranks stay in step only through errors that all of them meet.
        survivable = (Exception,) if together.size == 1 else (InputError, GradientHealthError)
        outcomes: list[tuple[int, Result | Exception | None]] = []
        for index in askers.first_come(f"questions {next(self.rounds)}", len(questions)):
            question = questions[index]
            heading = f"[{index + 1}/{len(questions)}] {question.name}"
            try:
                with stop.at_once(together.is_first):
                    pairs = question.pairs()
                say(f"{heading}: {_brief(pairs, question)}")
                result = run_job(pairs, _settings_for(question, index, settings), ranks=together, parent=self.folder)
                outcomes.append((index, result))
            except OSError:
                raise  # a full disk is no fault of the question
            except survivable as error:
                outcomes.append((index, _portable(error) if outcomes or askers.size > 1 else error))
                say(f"{heading}: failed")
        return outcomes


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


def _subfolder(question: Question, index: int) -> str:
    return f"{index:03d}-{re.sub(r'[^A-Za-z0-9-]+', '_', question.name)[:40]}"


def _settings_for(question: Question, index: int, settings: Settings) -> Settings:
    return settings.model_copy(
        update={
            "question": Single(kind="single"),
            "output_dir": settings.output_dir and str(Path(settings.output_dir, _subfolder(question, index))),
            "tracking": settings.tracking.model_copy(update={"run_name": question.name[:200]}),
        }
    )
