"""Users' names in any script: drawn with an installed font that has them, or else spelt as code points."""

from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager, ft2font, rcParams


def legible(text: str) -> str:
    return "".join(own if own == "\n" or _family_with(own) is not None else f"<U+{ord(own):04X}>" for own in text)


def text_style(*texts: str) -> dict[str, Any]:
    """Arguments for drawing `legible` texts."""
    others = {family for text in texts for own in text if own != "\n" and (family := _family_with(own))}
    return {"fontfamily": [*rcParams["font.family"], *sorted(others)], "parse_math": False}


@cache
def _family_with(character: str) -> str | None:
    """Empty if the usual font has it, and None if none has."""
    if ord(character) in _characters(font_manager.findfont(font_manager.FontProperties())):
        return ""
    plain = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # "Last Resort" claims every character, and draws boxes.
    found = (
        font.name for font in plain if "Last Resort" not in font.name and ord(character) in _characters(font.fname)
    )
    return next(found, None) if character.isprintable() else None


@cache
def _characters(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):  # a font that has gone since matplotlib listed it
        return frozenset(ft2font.FT2Font(path).get_charmap())
    return frozenset()
