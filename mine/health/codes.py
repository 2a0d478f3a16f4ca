"""The health checks' codes, and what each does by default. Imports nothing heavy."""

from collections.abc import Mapping
from typing import Literal, get_args

from mine.errors import InputError

Action = Literal["raise", "warn", "off"]

FAULTS = (
    "backward_not_called",
    "no_gradient",
    "unregistered_parameter",
    "not_in_optimizer",
    "non_finite",
    "skipped_steps",
)
SYMPTOMS = ("exploding_gradient", "vanishing_gradient", "muted_gradient", "gem_at_bound")
CODES = FAULTS + SYMPTOMS


def resolve(checks: Mapping[str, Action]) -> dict[str, Action]:
    """An action for every code: the one in `checks`, or else "raise" for a fault and "warn" for a symptom."""
    if not isinstance(checks, Mapping):
        raise InputError(f"checks must map codes to actions, such as {{'no_gradient': 'warn'}}, not {checks!r}.")
    for code, action in checks.items():
        if code not in CODES:
            raise InputError(f"There is no health check {code!r}. Choose from: {', '.join(CODES)}.")
        if action not in get_args(Action):
            raise InputError(f"The health check {code} cannot be {action!r}. Choose 'raise', 'warn' or 'off'.")
    return {code: checks.get(code, "raise" if code in FAULTS else "warn") for code in CODES}
