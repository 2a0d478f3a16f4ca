"""Which columns a name or a pattern means."""

import difflib
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from mine.errors import InputError


def plain(name: str) -> str:
    """A name without the differences that people do not see or mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[str]:
    """The names that `wanted` means: itself; else the same but for case and spacing; else a pattern's matches."""
    if wanted in names:
        return [wanted]
    target = plain(wanted)
    alike = [name for name in names if plain(name) == target]
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could mean {listing(alike)}. Write the name exactly.")
    if not is_pattern(wanted, alike):
        return alike
    exact = [name for name in names if fnmatchcase(name, wanted)]
    return exact or [name for name in names if fnmatchcase(name.casefold(), wanted.casefold())]


def is_pattern(wanted: str, names: Sequence[str]) -> bool:
    return bool(set(wanted) & set("*?[")) and plain(wanted) not in map(plain, names)


def find(
    wanted: Sequence[str], names: Sequence[str], key: str, title: str, encoding: str | None = None
) -> tuple[str, ...]:
    """All that the config's `key` asks for, in the order asked."""
    found: dict[str, None] = {}
    known = set(names)
    for entry in wanted:
        if not (hits := [entry] if entry in known else matches(entry, names)):
            close = difflib.get_close_matches(entry, names[:2000], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            garbled = f" It was read as {encoding}; if names look wrong, set data.encoding." if encoding else ""
            raise InputError(
                f"{key}: {title} has no column or array {entry!r}.{hint} It has {listing(names)}.{garbled}"
            )
        found |= dict.fromkeys(hits)
    return tuple(found)


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
