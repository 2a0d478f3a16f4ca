"""What to call x, y and `given` in a title."""

from collections.abc import Sequence

from mine.data.variables import Pairs, Table

MOST_NAMES = 3
LONGEST = 40  # characters


def shortened(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= LONGEST else name[: LONGEST - 1] + "…"


def short_names(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    shown = ", ".join(map(shortened, names[:MOST_NAMES]))
    return shown if len(names) <= MOST_NAMES else f"{shown} and {len(names) - MOST_NAMES:,} more"


def side_names(pairs: Pairs) -> dict[str, str]:
    sides = {"x": pairs.x, "y": pairs.y} | ({} if pairs.given is None else {"given": pairs.given})
    return {role: (isinstance(own, Table) and short_names(own.input_names)) or role for role, own in sides.items()}
