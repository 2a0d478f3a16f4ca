"""One `GradientHealth.summary()` for several fits."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def joined(summaries: Sequence[dict[str, Any]], count: Callable[[Iterable[int]], int] = sum) -> dict[str, Any]:
    """`count` joins the steps: `sum` for fits that ran in turn, and `max` for those that ran side by side."""
    summaries = [summary for summary in summaries if summary]
    if len(summaries) < 2:
        return summaries[0] if summaries else {}
    first_of_code: dict[str, Any] = {}
    for warning in (warning for summary in summaries for warning in summary["warnings"]):
        first_of_code.setdefault(warning["code"], warning)
    return {
        **summaries[-1],
        **{key: count(summary[key] for summary in summaries) for key in ("steps", "skipped_steps")},
        "warnings": list(first_of_code.values()),
        "notes": list(dict.fromkeys(note for summary in summaries for note in summary["notes"])),
    }
