"""The ways in which a run can go wrong, and the warnings that a result can carry."""

from dataclasses import dataclass


class InputError(ValueError):
    """The data or the config cannot be used. The message names the cause and the fix. Exit code 2."""


class GradientHealthError(RuntimeError):
    """A gradient-health check stopped training. `code` names the check. Exit code 3."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


class Interrupted(BaseException):
    """A signal stopped the run, which the same command resumes. Exit code 75.

    Like KeyboardInterrupt, it passes through `except Exception`.
    """


@dataclass(frozen=True)
class Notice:
    """A warning on a result: a stable code, and plain words that say what to do."""

    code: str
    message: str
