"""The rounds of a selection: a quick estimate of each candidate, and a record of the picks to resume from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from mine.cluster.ranks import Ranks
from mine.config.settings import Settings
from mine.errors import GradientHealthError, InputError
from mine.estimators.chosen import estimators_of
from mine.files import write_atomically
from mine.questions.plans import Question
from mine.reporting.summary import SIGNIFICANCE
from mine.result import Result
from mine.storage.picks import FILE_NAME, FORMAT, Picks

STEPS = 0.4  # of the usual number. A ranking needs less than an estimate


def for_picking(settings: Settings) -> Settings:
    """Two folds of the first estimator alone, shortened, with nothing written."""
    quick = {"objects": (estimators_of(settings)[0].shortened(STEPS),), "is_final": True}
    return settings.model_copy(
        update={
            "output_dir": None,
            "progress": False,
            "training": settings.training.model_copy(update={"folds": 2}),
            "estimator": settings.estimator.model_copy(update=quick),
        }
    )


Ask = Callable[[list[Question]], tuple[dict[str, Result], dict[str, str]]]


@dataclass(frozen=True)
class Picker:
    """Used alike on every rank."""

    ask_quickly: Ask
    ask: Ask | None  # None for a finished job, which asks and writes nothing more
    ranks: Ranks
    folder: Path | None
    say: Callable[[str], None]
    picked: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def best(self, candidates: list[Question], handicaps: dict[str, float]) -> str:
        """The name of the one with the highest estimate, less its handicap in nats."""
        stored = self.ranks.gather(self._read)[0].names[len(self.picked) :]
        self.say(f"Pick {len(self.picked) + 1}: {'as stored' if stored else f'trying {len(candidates):,} columns'}")
        self.picked.append(stored[0] if stored else self._best(candidates, handicaps))
        if not stored:
            self._write(None)
        return self.picked[-1]

    def check(self, others: Question) -> None:
        """Asks what the columns that were not picked add."""
        remark = self.ranks.gather(self._read)[0].others
        if remark is None and self.ask:
            self.say("Asking what the other columns add")
            try:
                remark = " ".join(map(_added, self.ask([others])[0].values()))
            except (InputError, GradientHealthError):  # the picks are sound, and are not to be lost
                remark = "The other columns could not be checked together, as when few rows are complete in all."
            self._write(remark)
        self.remarks.extend([remark] if remark else [])

    def _best(self, candidates: list[Question], handicaps: dict[str, float]) -> str:
        results, _ = self.ask_quickly(candidates)
        best = max(results, key=lambda name: results[name].mi - handicaps[name], default="")
        return self.ranks.gather(lambda: best)[0]  # the others may have no results

    def _write(self, others: str | None) -> None:
        if self.folder and self.ranks.is_first:
            picks = Picks(format_version=FORMAT.version, names=self.picked, others=others)
            write_atomically(self.folder / FILE_NAME, picks.model_dump_json().encode())

    def _read(self) -> Picks:
        if not (self.ranks.is_first and self.folder and (path := self.folder / FILE_NAME).exists()):
            return Picks(format_version=FORMAT.version, names=[])
        try:
            picks = Picks.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and the columns are picked again.") from None
        FORMAT.check(picks.format_version, path)
        return picks


def _added(result: Result) -> str:
    if result.p_value >= SIGNIFICANCE:
        return f"The other columns together were not found to add anything (p = {result.p_value:.2g})."
    amount = f"about {result.mi:.3f} nats" if result.interval[0] > 0 else "too little to measure"
    return (
        f"The whole table tells more than the picks: the other columns add {amount} (p = {result.p_value:.2g}). "
        "Raise count, or screen sets of them if they matter only in threes or more."
    )
