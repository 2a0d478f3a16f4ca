from typing import NamedTuple


class Route(NamedTuple):
    value: float
    reach: float
    gap: float
    is_flexible: bool
    is_unresolved: bool
    codes: frozenset[str]
