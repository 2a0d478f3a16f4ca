"""MINE: a trained critic. method.py has its steps in order."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Loading a saved critic should not have to import Lightning."""
    if name != "ESTIMATOR":
        raise AttributeError(name)
    from mine.estimators.critic.method import CriticEstimator

    return CriticEstimator
