"""Asks a batch's questions. Those that no block answers are each a job in a subfolder, which resumes as any does."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

from mine import pairwise, pipeline
from mine.cluster.devices import job_ranks
from mine.cluster.ranks import ALONE, Ranks
from mine.cluster.signals import stop
from mine.config.questions import Single
from mine.config.settings import Settings
from mine.data.describe import describe, describe_variable
from mine.data.variables import Pairs
from mine.errors import GradientHealthError, InputError
from mine.jobs.folder import JobFolder, stored_fingerprint
from mine.jobs.run import claim_together, input_fingerprint, report_job, run_job
from mine.jobs.tracked import LazyRun, batch_opener, has_run
from mine.questions.answers import Answers
from mine.questions.blocks import answer_blocks, pairwise_blocks, stored_blocks
from mine.questions.picking import Picker, for_picking
from mine.questions.plans import Answered, Plan, Question
from mine.result import Result

LEADING = 10  # answers that are sure to get a subfolder, and alone get an MLflow run


def ask(plan: Plan, settings: Settings, aloud: bool = False) -> Answers | None:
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
            is_pairwise = plan.blocks or (pairwise.is_wanted(settings) and pairwise.can_answer(pairs))
            how = "" if is_pairwise else f"{pipeline.describe_estimator(pairs, settings)}\n"
            say(f"For {name!r}: {describe(pairs)}\n{how}")
            if path and settings.tracking.enabled and not was_finished:
                opener = batch_opener(path, pairs, plan.subjects, settings)
            del pairs  # a question's rows are in memory only during its turn
        with LazyRun(opener) as run:
            asker = _Asker(settings, ranks, run, path, aloud)
            if plan.choose:
                unwritten = settings.model_copy(update={"output_dir": None})
                aside = replace(asker, settings=unwritten, folder=None, aloud=False)
                quick = replace(aside, settings=for_picking(settings))
                picker = Picker(quick.ask_all, None if was_finished else aside.ask_all, ranks, path, say)
                questions = plan.choose(picker)
                plan = replace(plan, questions=questions, remarks=picker.remarks)
            stored = ranks.gather(lambda: _open(questions, settings, folder, was_finished) if ranks.is_first else {})[0]
            results, errors = asker.ask_all(questions, plan, stored)
            if not ranks.is_first:
                return None
            answers = plan.answers.of(plan, results, errors)
            if path and not was_finished:
                _report(answers, questions, len(errors), settings, run, path)
        if folder and not was_finished:
            folder.write(finished=True)
    return answers


def _report(
    answers: Answers, questions: Sequence[Question], failed: int, settings: Settings, run: LazyRun, path: Path
) -> None:
    places = {question.name: index for index, question in enumerate(questions)}
    answered = answers.table[answers.table["error"] == ""]
    for name in answered.nlargest(LEADING, "mi")["question"]:
        with stop.at_once():
            pairs = (question := questions[places[name]]).pairs()
        report_job(pairs, answers.results[name], _settings_for(question, places[name], settings), path)
    counts = {"questions_answered": len(answered) + len(answers.input_results), "questions_failed": failed}
    folders = (path / _subfolder(questions[places[name]], places[name]) for name in answered["question"])
    adjusted = dict(zip(folders, answered["p_adjusted"], strict=True))
    run.report_batch(str(answers), counts, answers.write(path), adjusted)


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


def _open(
    questions: Sequence[Question], settings: Settings, folder: JobFolder | None, is_finished: bool
) -> dict[int, Answered]:
    """The stored blocks. Data that has changed since a question was asked is refused before anything is written.

    In a finished batch, a question that left nothing is one whose rows could not be read.
    """
    if folder is None:
        return {}
    with stop.at_once():
        blocks = stored_blocks(folder.path)
        in_blocks = {name: block.data.get(name) for block in blocks.values() for name in block.results}
        for index, question in enumerate(questions):
            stored = in_blocks.get(question.name) or stored_fingerprint(folder.path / _subfolder(question, index))
            if stored is None and (question.name in in_blocks or not is_finished):
                continue
            live = None
            with suppress(InputError):
                live = input_fingerprint(question.pairs(), settings)
            if live != stored:
                raise folder.changed_data(f"the input of {question.name!r}")
    if not is_finished:
        folder.write(finished=False)  # a table may be there from a run in which a question failed
    return blocks


@dataclass(frozen=True)
class _Asker:
    settings: Settings
    ranks: Ranks
    run: LazyRun  # the parent of the questions' runs
    folder: Path | None
    aloud: bool
    rounds: "count[int]" = field(default_factory=count)  # each has its own queue, from which the ranks take questions

    def ask_all(
        self, questions: list[Question], plan: Plan | None = None, stored: Mapping[int, Answered] | None = None
    ) -> tuple[dict[str, Result], dict[str, str]]:
        """The results, and the causes of failure. Blocks come first, and what they leave is asked one by one."""
        self.ranks.gather(self.run.start)  # it must be on record before another rank's run names it
        if plan and plan.blocks:
            blocks = plan.blocks(self.settings)
        else:
            blocks = pairwise_blocks(questions, self.settings, self.ranks.gather(lambda: self._begun(questions))[0])
        queue = f"blocks {next(self.rounds)}"
        results = answer_blocks(blocks, stored or {}, queue, self.ranks, self.folder, self.settings.progress)

        # With enough questions, each rank answers some of them, alone. Otherwise all ranks work on each.
        left = [index for index, question in enumerate(questions) if question.name not in results]
        is_spread = self.settings.parallel == "auto" and len(left) >= self.ranks.size
        askers, together = (self.ranks, ALONE) if is_spread else (ALONE, self.ranks)
        shares = askers.gather(lambda: self._ask_share(questions, left, askers, together))
        outcomes = {questions[index].name: found for index, found in sorted(item for part in shares for item in part)}
        errors = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Exception)}
        if len(errors) == len(questions):
            raise next(iter(errors.values()))
        results |= {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Result)}
        return results, {name: _cause(error) for name, error in errors.items()}

    def _begun(self, questions: list[Question]) -> set[str]:
        there = {path.parent.name for path in self.folder.glob("*/job.json")} if self.folder else set()
        return {
            question.name for index, question in enumerate(questions) if there and _subfolder(question, index) in there
        }

    def _ask_share(
        self, questions: list[Question], left: list[int], askers: Ranks, together: Ranks
    ) -> list[tuple[int, Result | Exception | None]]:
        settings = self.settings.model_copy(update={"progress": self.settings.progress and askers.size == 1})
        say = partial(_say, self.aloud and together.is_first)
        # Ranks stay in step only through errors that all of them meet.
        survivable = (Exception,) if together.size == 1 else (InputError, GradientHealthError)
        outcomes: list[tuple[int, Result | Exception | None]] = []
        for index in map(left.__getitem__, askers.first_come(f"questions {next(self.rounds)}", len(left))):
            question = questions[index]
            heading = f"[{index + 1}/{len(questions)}] {question.name}"
            try:
                with stop.at_once(together.is_first):
                    pairs = question.pairs()
                say(f"{heading}: {_brief(pairs, question)}")
                asked = _settings_for(question, index, settings, is_live=len(questions) <= LEADING)
                result = run_job(pairs, asked, ranks=together, parent=self.folder)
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
    return f"{len(pairs):,} rows" + ("" if "lag" in question.about else f"; {describe_variable(pairs.x, 'x')}")


def _cause(error: Exception) -> str:
    is_told = isinstance(error, InputError | GradientHealthError | _QuestionError)
    return str(error) if is_told else f"{type(error).__name__}: {error}"


def _subfolder(question: Question, index: int) -> str:
    return f"{index:03d}-{re.sub(r'[^A-Za-z0-9-]+', '_', question.name)[:40]}"


def _settings_for(question: Question, index: int, settings: Settings, is_live: bool = True) -> Settings:
    """Unless its run `is_live`, it gets one only once it is known to lead."""
    folder = settings.output_dir and Path(settings.output_dir, _subfolder(question, index)).expanduser()
    is_tracked = settings.tracking.enabled and (is_live or bool(folder and has_run(folder)))
    tracking = settings.tracking.model_copy(update={"run_name": question.name[:200], "enabled": is_tracked})
    update = {"question": Single(kind="single"), "output_dir": folder and str(folder), "tracking": tracking}
    return settings.model_copy(update=update)
