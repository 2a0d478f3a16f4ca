"""A result in words."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

SIGNIFICANCE = 0.05
MEASURABLE = 0.00005  # nats. Less prints as 0, yet a test can detect what is too weak to estimate
AT_LEAST = {"saturated", "falls_short"}  # warnings under which the truth is likely to be well above `mi`
NONE_FOUND, TOO_LITTLE, AT_LEAST_WORDS = "none found", "found, but too little to measure", "at least"
WIDTH = 100  # characters


def reading(mi: float, p_value: float, codes: Iterable[str], conditional: bool) -> str:
    """The words that an estimate must not be shown without, if any. A difference of bounds is no lower bound."""
    if p_value >= SIGNIFICANCE:
        return NONE_FOUND
    if mi < MEASURABLE:
        return TOO_LITTLE
    return AT_LEAST_WORDS if AT_LEAST.intersection(codes) and not conditional else ""


def in_words(mi: float, p_value: float, codes: Iterable[str], conditional: bool, unit: str = "") -> str:
    """For a cell of a table. The words come first, because a narrow cell loses its end."""
    words, value = reading(mi, p_value, codes, conditional), f"{mi:z.3f}{unit}"
    return f"{words} ({value})" if words in (NONE_FOUND, TOO_LITTLE) else f"{words} {value}".lstrip()


def wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def headline(record: dict[str, Any]) -> str:
    """One line, from the contents of `result.json`, that claims no more than was shown."""
    mi = record["mi"]
    name = "Conditional mutual information" if record["conditional"] else "Mutual information"
    if not is_bound(record):
        name += f" (by estimator={record['estimator']}, no guarantee)"
    value = f"{_nats(mi)} nats ({_nats(mi / math.log(2))} bits)"
    words = reading(mi, record["p_value"], [warning["code"] for warning in record["warnings"]], record["conditional"])
    if words in (NONE_FOUND, TOO_LITTLE):
        return f"{name}: {words}{' on these rows' * (words == TOO_LITTLE)}; the estimate is {value}"
    return f"{name}: {f'{words} {value}'.lstrip()}"


def is_bound(record: dict[str, Any]) -> bool:
    """Whether `mi` comes from lower bounds, as it did in every result that does not say."""
    return record.get("is_bound") is not False


def has_best_guess(record: dict[str, Any]) -> bool:
    return record.get("best_estimate") is not None


def span(low: float, high: float | None) -> str:
    return f"{low:z.3f} or more" if high is None or high == math.inf else f"{low:z.3f} to {high:z.3f}"


def summarise(record: dict[str, Any]) -> str:
    low, high = record["interval"]
    subject = "this difference" if record["conditional"] else "this lower bound" if is_bound(record) else "this value"
    facts = {
        "95% interval": f"{_nats(low)} to {_nats(high)}, for {subject}",
        "p against independence": f"{record['p_value']:.2g}",
    }
    if has_best_guess(record):
        likely = span(*record["best_interval"])
        facts["Best guess at the truth"] = f"{_nats(record['best_estimate'])}, likely {likely}; no guarantee"
    beside = {"True value": "true_mi", "Linear-Gaussian estimate": "gaussian_mi", "Label entropy": "label_entropy"}
    facts |= {label: _nats(record[key]) for label, key in beside.items() if record[key] is not None}
    if record.get("normalized") is not None:
        facts["Normalized, from 0 to 1"] = f"{record['normalized']:z.3f}"
    if winners := Counter(record.get("winners") or ()):
        facts["Best critic" if is_bound(record) else "Best model"] = ", ".join(
            f"{name} ({count} of {winners.total()})" for name, count in winners.most_common()
        )
    lines = [headline(record), *(f"  {label:<26}{value}" for label, value in facts.items())]
    lines += [wrapped(f"Warning [{warning['code']}]: {warning['message']}") for warning in record["warnings"]]
    return "\n".join(lines)


def _nats(value: float) -> str:
    return f"{value:z.4f}" if 0 < abs(value) < 0.01 else f"{value:z.3f}"
