"""All that a fit's checks carry across a checkpoint."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from mine.errors import InputError
from mine.health.skips import Skips
from mine.health.trends import Trend

FORMAT_VERSION = 1


@dataclass
class History:
    """`steps` counts the batches in which an optimizer stepped or was skipped, as Lightning's loggers do."""

    steps: int = 0
    skips: Skips = field(default_factory=Skips)
    trends: dict[int, Trend] = field(default_factory=dict)
    warnings: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "skipped_steps": self.skips.total,
            "loss_scale": self.skips.loss_scale,
            "warnings": deepcopy(list(self.warnings.values())),
            "notes": list(self.notes),
        }

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        if state.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"The checkpoint's gradient-health state has format {state.get('format_version')!r}, and this version "
                f"of mine reads format {FORMAT_VERSION}. Resume with the version that wrote it."
            )
        state = deepcopy(state)
        trends = {index: Trend(**trend) for index, trend in state["trends"].items()}
        return cls(state["steps"], Skips(**state["skips"]), trends, state["warnings"], state["notes"])
