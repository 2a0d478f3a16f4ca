"""Many estimates at once, from Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from mine.config.compose import compose, validate
from mine.config.questions import Single
from mine.config.settings import Settings
from mine.errors import InputError
from mine.io.load import make_inputs
from mine.questions.answers import Answers
from mine.questions.batch import ask
from mine.questions.plans import plan
from mine.training.isolation import callers_device


def screen(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    sets: Mapping[str, Sequence[str]] | None = None,
) -> Answers:
    """Estimate the mutual information of each column of x with y, and rank them.

    x is a DataFrame, an array (N, D), or a dict of arrays such as a network's layers. `sets` names sets of columns
    to screen instead, as in {"size": ["height", "width"], "colour": ["rgb_*"]}. The other arguments are those of
    `estimate`, but the preset is `fast` unless `overrides` names another.
    """
    settings = _settings("screen", overrides, seed, {} if sets is None else {"sets": sets})
    return _answer(x, y, given, groups, settings)


def scan_lags(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    lags: range | None = None,
) -> Answers:
    """Estimate I(x[t]; y[t + lag]), or I(x[t]; y[t + lag] | given[t]), for each of `lags`, such as range(-10, 11).

    Rows are evenly spaced in time, and in order. With `groups`, each group is a series of its own. The other
    arguments are those of `estimate`, but the preset is `fast` unless `overrides` names another.
    """
    if lags is not None and not (isinstance(lags, range) and lags):
        raise InputError(f"lags must be a range that is not empty, such as range(-10, 11), not {lags!r}.")
    keys = {} if lags is None else {"first": min(lags), "last": max(lags), "step": abs(lags.step)}
    return _answer(x, y, given, groups, _settings("lags", overrides, seed, keys))


def _settings(kind: str, overrides: Sequence[str], seed: int, keys: Mapping[str, Any]) -> Settings:
    settings = compose(overrides if isinstance(overrides, str) else [*overrides, f"question={kind}"], seed)
    config = settings.model_dump()
    return validate(config | {"question": config["question"] | dict(keys)})


def _answer(x: Any, y: Any, given: Any, groups: Any, settings: Settings) -> Answers:
    assert not isinstance(settings.question, Single)
    questions = plan(make_inputs(x, y, given, groups, settings.data), settings.question, settings.data)
    with callers_device(settings, x, y, given, groups):
        answers = ask(questions, settings, aloud=settings.progress)
    assert answers is not None  # a call from Python is rank 0
    return answers
