"""Suspicions that have to last before they count. A healthy model may leave a part out of any one batch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

PATIENCE = 28  # batches; with the wait for the next audit, a fault is caught within 40
SIGHTINGS = 3

Evidence = TypeVar("Evidence")


@dataclass
class _Case(Generic[Evidence]):
    evidence: Evidence
    sightings: int = 0
    age: int = 0


class Suspects(Generic[Evidence]):
    """While a case is open, every batch is audited, so nothing periodic can slip between audits."""

    def __init__(self) -> None:
        self.open: dict[Hashable, _Case[Evidence]] = {}
        self._closed: set[Hashable] = set()

    def suspect(self, key: Hashable, evidence: Callable[[], Evidence]) -> None:
        if key in self._closed:
            return
        if key not in self.open:
            self.open[key] = _Case(evidence())
        self.open[key].sightings += 1

    def clear(self, key: Hashable, for_good: bool = False) -> None:
        self.open.pop(key, None)
        if for_good:
            self._closed.add(key)

    def verdicts(self, patience: int) -> list[Evidence]:
        """Close the cases that have been open for `patience` batches, and return those seen again and again."""
        guilty = []
        for key, case in list(self.open.items()):
            case.age += 1
            if case.age >= patience:
                self.clear(key, for_good=case.sightings >= SIGHTINGS)
                if case.sightings >= SIGHTINGS:
                    guilty.append(case.evidence)
        return guilty
