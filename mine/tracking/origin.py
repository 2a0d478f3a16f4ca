"""What the command line knows of a run, and its rows do not tell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origin:
    """The defaults describe a call from Python."""

    files: Mapping[str, str] = field(default_factory=dict)  # of x, y and given
    built_in: str | None = None  # the name of a task, or of the digits
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # that x and y were read from
    sweep: str | None = None  # its folder
    number: int = 0  # of this job in the sweep
    swept: Mapping[str, str] = field(default_factory=dict)  # the keys that a sweep varies, with this job's values
    sweep_size: int = 0  # jobs, if that is known
    resume_advice: str = "To resume, make the same call with the same output_dir."


_current: ContextVar[Origin] = ContextVar("origin")


def current_origin() -> Origin:
    return _current.get(Origin())


@contextmanager
def runs_from(origin: Origin) -> Iterator[None]:
    """For all runs opened in this block, so that no kind of question has to hand it on."""
    token = _current.set(origin)
    try:
        yield
    finally:
        _current.reset(token)
