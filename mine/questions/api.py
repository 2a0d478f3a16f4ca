"""Many estimates at once, from Python."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import pandas as pd

from mine.config.durations import spell_duration
from mine.config.keywords import Keywords, dates_of, settings_of
from mine.config.settings import Settings
from mine.data.convert import whole
from mine.data.load import make_inputs
from mine.data.sources import Selection
from mine.errors import InputError
from mine.jobs.folder import as_first_asked
from mine.questions.answers import Answers
from mine.questions.batch import ask
from mine.questions.planning import plan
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
    **keywords: Unpack[Keywords],
) -> Answers:
    """Estimate the mutual information of each column of x with y, and rank them.

    x is a DataFrame, an array (N, D), or a dict of arrays such as a network's layers. `sets` names sets of columns
    to screen instead, as in {"size": ["height", "width"], "colour": ["rgb_*"]}. The other arguments are those of
    `estimate`, but the preset is `fast` unless you name another.
    """
    return _answer(x, y, given, groups, settings_of(overrides, seed, keywords, kind="screen", sets=sets), keywords)


def matrix(
    x: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    **keywords: Unpack[Keywords],
) -> Answers:
    """Estimate the mutual information of every two columns of x. `.square()` has them as columns by columns.

    The arguments are those of `screen`.
    """
    return _answer(x, x, given, groups, settings_of(overrides, seed, keywords, kind="matrix"), keywords)


def mutual_info(X: Any, y: Any, **keywords: Any) -> np.ndarray:
    """(columns,) nats: a score function for scikit-learn, as in `SelectKBest(mine.mutual_info)`.

    These are `screen`'s best estimates, and the `keywords` are its own. A column that has none gets NaN.
    """
    answers = screen(X, y, **keywords)
    found = answers.table.set_index("question").loc[answers.subjects]
    return found["best_estimate"].fillna(found["mi"]).to_numpy()


def scan_lags(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    lags: Iterable[Any] | None = None,
    **keywords: Unpack[Keywords],
) -> Answers:
    """Estimate I(x[t]; y[t + lag]), or I(x[t]; y[t + lag] | given[t]), for each of `lags`, such as range(-10, 11).

    Numbers count rows, which are in order. Lags with a unit, such as ["6h", "2D"] or a `pd.timedelta_range`, count
    by `time`, which has each row's date, or else by a pandas index of dates. With `groups`, each group is a series of
    its own. The other arguments are those of `estimate`, but the preset is `fast` unless you name another.
    """
    return _answer(
        x, y, given, groups, settings_of(overrides, seed, keywords, kind="lags", **_lag_keys(lags)), keywords
    )


def transfer_entropy(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    lags: Iterable[Any] | None = None,
    history: int | None = None,
    **keywords: Unpack[Keywords],
) -> Answers:
    """Estimate I(x[t - lag]; y[t] | y[t - 1], ..., y[t - history]) for each of `lags`, by default range(1, 6).

    By default `history` is as long as y needs, and the answers' title states it. `given` joins the condition at each
    of these times, and so does the time itself. The rest is as in `scan_lags`.
    """
    settings = settings_of(overrides, seed, keywords, kind="transfer", history=history, **_lag_keys(lags))
    return _answer(x, y, given, groups, settings, keywords)


def network(
    x: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    lags: Iterable[Any] | None = None,
    **keywords: Unpack[Keywords],
) -> Answers:
    """Find the directed links among x's columns at `lags`, by default range(1, 4), each given the rest of the past.

    The table has only the links that were found, with their `source`, `target` and `lag`, and `.plot()` draws the
    graph. The other arguments are those of `transfer_entropy`.
    """
    return _answer(
        x, x, given, groups, settings_of(overrides, seed, keywords, kind="network", **_lag_keys(lags)), keywords
    )


def select(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    count: int | None = None,
    **keywords: Unpack[Keywords],
) -> Answers:
    """Pick `count` columns of x, by default 5: each time the one that tells most about y beyond those before it.

    Half of the rows pick, and the other half measure each gain. The other arguments are those of `screen`.
    """
    return _answer(x, y, given, groups, settings_of(overrides, seed, keywords, kind="select", count=count), keywords)


def _lag_keys(lags: Iterable[Any] | None) -> dict[str, Any]:
    if lags is None:
        return {}
    if isinstance(lags, range) and lags:
        return {"first": min(lags), "last": max(lags), "step": abs(lags.step)}
    if isinstance(lags, str) or not isinstance(lags, Iterable) or not (lags := list(lags)):
        raise InputError(f"lags must be a range or a list, such as range(-10, 11) or ['6h', '12h'], not {lags!r}.")
    return {"lags": [_plain_lag(lag) for lag in lags]}


def _plain_lag(lag: Any) -> Any:
    if isinstance(lag, timedelta | np.timedelta64):
        return spell_duration(pd.Timedelta(lag).to_pytimedelta())
    return int(lag) if isinstance(lag, Integral) else lag


def _answer(x: Any, y: Any, given: Any, groups: Any, settings: Settings, keywords: Keywords) -> Answers:
    settings = as_first_asked(settings)
    questions = plan(make_inputs(x, y, given, groups, settings.data, dates_of(keywords)), settings, _dates(x, y))
    with callers_device(settings, keywords.get("device"), x, y, given, groups):
        answers = ask(questions, settings, aloud=settings.progress)
    assert answers is not None  # a call from Python is rank 0
    return answers


def _dates(*sides: Any) -> Selection | None:
    """The first pandas index that is one of times."""
    for index in (side.index for side in sides if isinstance(side, pd.Series | pd.DataFrame)):
        dates = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
        if isinstance(dates, pd.DatetimeIndex | pd.TimedeltaIndex) and not dates.hasnans:
            return whole(dates.tz_convert(None) if isinstance(dates, pd.DatetimeIndex) and dates.tz else dates, "time")
    return None
