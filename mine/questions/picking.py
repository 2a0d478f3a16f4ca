"""The rounds of a selection: a quick estimate of each candidate, and a record of the picks to resume from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from mine.cluster.ranks import Ranks
from mine.config.settings import Settings
from mine.errors import InputError
from mine.estimators.chosen import estimators_of
from mine.files import write_atomically
from mine.questions.plans import Question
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


@dataclass(frozen=True)
class Picker:
    """A `Chooser`, called once a round on every rank."""

    ask: Callable[[list[Question]], tuple[dict[str, Result], dict[str, str]]]
    ranks: Ranks
    folder: Path | None
    say: Callable[[str], None]
    picked: list[str] = field(default_factory=list)

    def __call__(self, candidates: list[Question], handicaps: dict[str, float]) -> str:
        stored = self.ranks.gather(self._read)[0][len(self.picked) :]
        self.say(f"Pick {len(self.picked) + 1}: {'as stored' if stored else f'trying {len(candidates):,} columns'}")
        self.picked.append(stored[0] if stored else self._best(candidates, handicaps))
        if self.folder and self.ranks.is_first and not stored:
            picks = Picks(format_version=FORMAT.version, names=self.picked)
            write_atomically(self.folder / FILE_NAME, picks.model_dump_json().encode())
        return self.picked[-1]

    def _best(self, candidates: list[Question], handicaps: dict[str, float]) -> str:
        results, _ = self.ask(candidates)
        best = max(results, key=lambda name: results[name].mi - handicaps[name], default="")
        return self.ranks.gather(lambda: best)[0]  # the others may have no results

    def _read(self) -> list[str]:
        if not (self.ranks.is_first and self.folder and (path := self.folder / FILE_NAME).exists()):
            return []
        try:
            picks = Picks.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and the columns are picked again.") from None
        FORMAT.check(picks.format_version, path)
        return picks.names
