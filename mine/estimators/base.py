"""What an estimator is: it fits on the training rows of each split, and then scores pairs of rows that it never saw.

The scores become an estimate, with its interval, test and warnings, whatever made them. To add one,
give `mine/estimators/NAME/` a class `ESTIMATOR`, and write `configs/estimator/NAME.yaml`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from hydra.utils import get_object

from mine.config.compose import validate_group
from mine.config.settings import Frozen, Settings
from mine.data.splits import Fold
from mine.data.variables import Pairs
from mine.errors import InputError, Notice
from mine.statistics.best import Route
from mine.statistics.blocks import Blocking, Score
from mine.statistics.diagnostics import Curves
from mine.training.runtime import Runtime

Own = TypeVar("Own", bound=Frozen)


class Split(NamedTuple):
    """Indices of rows. A fit may use `train` and `validation`, and must owe nothing to `test`."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    members: Sequence[Fold]  # for an ensemble: these rows, then other divisions of the same rows outside `test`
    blocking: Blocking  # how the test rows will meet each other, so that validation rows can meet alike


class SavedCritic(Protocol):
    """What the user gets as `result.critic`."""

    def score(self, x: Any, y: Any) -> np.ndarray: ...

    def save(self, path: str | os.PathLike[str]) -> None: ...

    def normalised(self, log_partitions: Sequence[float]) -> Self:
        """With each split's log partition sum taken from its scores, which makes them pointwise information."""

    def joined(self, others: Sequence[Self]) -> Self:
        """With the splits that other devices fitted."""


@dataclass(frozen=True)
class Fit:
    """All but `score` is optional."""

    score: Score
    blocking: Blocking | None = None  # in place of the splits', if scoring a pair is dear
    warnings: Sequence[Notice] = ()
    curves: Curves = field(default_factory=lambda: Curves([], [], []))
    health: dict[str, Any] = field(default_factory=dict)  # a `GradientHealth.summary()`
    gaussian_mi: Sequence[float] = ()  # the linear-Gaussian estimate on each split's test rows
    critic: SavedCritic | None = None
    winners: Sequence[str] = ()  # if it chose among models: the name of each one that it kept
    is_flexible: bool = False  # a network, which more rows would still improve
    is_unresolved: bool = False  # the model is too coarse to see all of the dependence


@dataclass(frozen=True)
class Estimator(ABC):
    """Its own keys are those of `settings.estimator`. It hands on the values that a stage needs, never the whole."""

    settings: Settings

    is_bound: ClassVar[bool] = True  # or else its scores are log ratios of normalised densities, and count as they are
    aims_at_truth: ClassVar[bool] = False  # whether the result gets a best estimate

    @property
    def name(self) -> str:
        """Of what gives `mi`."""
        return self.settings.estimator.name

    def own_settings(self, kind: type[Own]) -> Own:
        return validate_group(kind, "estimator", self.settings.estimator.model_extra or {})

    @abstractmethod
    def fit(self, pairs: Pairs, splits: Sequence[Split], runtime: Runtime) -> Fit:
        """For I(x; y). It is given all its splits at once, so that they can be one batch. No side is constant."""

    def check(self, pairs: Pairs) -> None:  # noqa: B027 (most have nothing to refuse)
        """Raises InputError if it cannot answer the user's question, which may have a `given`."""

    def describe(self, pairs: Pairs) -> str:
        """A line for the user, before the fit."""
        return f"Estimator: {self.name}."

    def second_opinion(self, pairs: Pairs, found: Route) -> "Estimator | None":
        """An estimator that may find more than this one `found`. It serves the best estimate alone."""
        return None

    def is_bound_by_arithmetic(self, pairs: Pairs) -> bool:
        """Whether a step is so much work that several devices had better share one split's batches than idle."""
        return False


def make_estimator(settings: Settings) -> Estimator:
    target = settings.estimator.target or f"mine.estimators.{settings.estimator.name}.ESTIMATOR"
    try:
        found = get_object(target)
    except (ImportError, ValueError) as error:
        raise InputError(f"The estimator {target} cannot be imported. Choose one with estimator=.\n{error}") from None
    if not (isinstance(found, type) and issubclass(found, Estimator)):
        raise InputError(f"{target} is no subclass of {Estimator.__module__}.Estimator.")
    return found(settings)
