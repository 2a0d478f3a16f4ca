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
# Only the user's own training can have these, so the config has no keys for them. They warn by default.
LOOP_CODES = (
    "detached_backbone",
    "zero_learning_rate",
    "optimizer_not_stepped",
    "zero_grad_not_called",
    "rounded_updates",
)


def resolve(checks: Mapping[str, Action]) -> dict[str, Action]:
    """`checks`, with "raise" for each fault and "warn" for each symptom that it leaves out."""
    if not isinstance(checks, Mapping):
        raise InputError(f"checks must map codes to actions, such as {{'no_gradient': 'warn'}}, not {checks!r}.")
    for code, action in checks.items():
        if code not in CODES + LOOP_CODES:
            raise InputError(f"There is no health check {code!r}. Choose from: {', '.join(CODES + LOOP_CODES)}.")
        if action not in get_args(Action):
            raise InputError(f"The health check {code} cannot be {action!r}. Choose 'raise', 'warn' or 'off'.")
    return {**dict.fromkeys(FAULTS, "raise"), **dict.fromkeys(SYMPTOMS, "warn"), **checks}
