"""Distributions whose mutual information is known exactly, for checking an estimator.

>>> task = get("1v1-normal-0.75")
>>> x, y = task.sample(10_000, seed=0)
>>> round(task.mi, 3)
0.413
"""

from difflib import get_close_matches

from mine.errors import InputError
from mine.tasks import _beyond_normal, _frontier, _hard, _held_out, _held_out_strong, _images, _varied, _vector_copula
from mine.tasks._gaussian import gaussian
from mine.tasks._task import Task

__all__ = ["SUITES", "Task", "gaussian", "get", "suite"]

_SUITES = {
    "beyond-normal": _beyond_normal.TASKS,
    "hard": _hard.TASKS,
    "varied": _varied.TASKS,
    "held-out": _held_out.TASKS,
    "images": _images.TASKS,
    "frontier": _frontier.TASKS,
    "vector-copula": _vector_copula.TASKS,
    "held-out-strong": _held_out_strong.TASKS,
}
_TASKS = {task.name: task for tasks in _SUITES.values() for task in tasks}
SUITES = tuple(_SUITES)


def suite(name: str) -> list[Task]:
    """The tasks of one of `SUITES`."""
    if name not in _SUITES:
        raise InputError(f"There is no suite named {name!r}. Choose from: {', '.join(SUITES)}.")
    return list(_SUITES[name])


def get(name: str) -> Task:
    """The task with this name, from any suite."""
    if name not in _TASKS:
        nearest = ", ".join(get_close_matches(str(name), _TASKS, n=3, cutoff=0))
        raise InputError(
            f"There is no task named {name!r}. The nearest names are: {nearest}. "
            f"mine.tasks.suite(name) lists the tasks of a suite ({', '.join(SUITES)})."
        )
    return _TASKS[name]
