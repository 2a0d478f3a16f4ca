"""What the checks find, and how each finding reaches the user: raised, warned of once, or dropped."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mine.errors import GradientHealthError
from mine.health.codes import Action

log = logging.getLogger("mine.health")


class GradientHealthWarning(UserWarning):
    """A health check found something, and training goes on."""


@dataclass(frozen=True)
class Finding:
    """One thing wrong. `subject` tells it from others of its code; one that is not `fatal` is at most a warning."""

    code: str
    subject: str
    message: str
    fatal: bool = True


def listed(names: Sequence[str], limit: int = 5) -> str:
    """Always singular: "`a`", or "each of `a`, `b` and 3 more"."""
    *first, last = [f"`{name}`" for name in names[:limit]] + [f"{len(names) - limit} more"] * (len(names) > limit)
    return f"each of {', '.join(first)} and {last}" if first else last


@dataclass
class Findings:
    """Applies each check's action, and adds to `warnings` and `notes`. Only one rank should speak `aloud`."""

    actions: Mapping[str, Action]
    warnings: dict[str, dict[str, Any]]
    notes: list[str]
    aloud: bool

    def wants(self, *codes: str) -> bool:
        return any(self.actions.get(code) != "off" for code in codes)

    def is_news(self, code: str, subject: str) -> bool:
        return self.wants(code) and f"{code}:{subject}" not in self.warnings

    def report(self, finding: Finding, step: int) -> None:
        if not self.is_news(finding.code, finding.subject):
            return
        message = f"Step {step}: {finding.message}"
        if finding.fatal and self.actions.get(finding.code) == "raise":
            raise GradientHealthError(finding.code, message)
        self.warnings[f"{finding.code}:{finding.subject}"] = {"code": finding.code, "step": step, "message": message}
        if self.aloud:
            warnings.warn(f"[{finding.code}] {message}", GradientHealthWarning, stacklevel=2)

    def note(self, message: str) -> None:
        """Say, once, that a check cannot work here."""
        if message not in self.notes:
            self.notes.append(message)
            if self.aloud:
                log.warning("GradientHealth: %s", message)
