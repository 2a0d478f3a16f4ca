"""Numbers as people write them: 1,234.5 and 1.234,5 and 12 % and (7.50) and −3."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.errors import InputError
from mine.io.frames import Column

_CURRENCY = "[$€£¥₹]"
_SPACES = "\u00a0\u202f\u2009 "
_EXPONENT = r"([eE][+-]?\d+)?"
_NUMBER = {
    "point": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}$|^[+-]?(?i:inf|infinity)$",
    "comma": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$|^[+-]?(?i:inf|infinity)$",
}
_DECORATIONS = [
    ("[−–]", "-"),
    (rf"^'|'$|^=\"|\"$|[{_SPACES}]*({_CURRENCY}|%)[{_SPACES}]*", ""),
    (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),  # accountants' negatives
    *2 * [(rf"(\d)[{_SPACES}'’](\d{{3}})\b", r"\1\2")],  # twice, since neighbouring matches overlap
]


def fits(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def decimal_votes(text: pa.Array) -> tuple[int, int]:
    """How many cells are numbers only with a decimal point, and how many only with a decimal comma."""
    point, comma = fits(text, _NUMBER["point"]), fits(text, _NUMBER["comma"])
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def undecorated(text: pa.Array) -> pa.Array:
    for pattern, replacement in _DECORATIONS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def looks_numeric(text: pa.Array) -> np.ndarray:
    return fits(undecorated(text), "|".join(_NUMBER.values()))


def parse_numbers(text: pa.Array, column: Column) -> np.ndarray:
    """Each cell's value as float64, or NaN where it is no number."""
    if column.source.decimal in (None, "point") or not fits(text, r"\.").any():
        try:
            return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    bare = undecorated(text)
    point, comma = decimal_votes(bare)
    if point != comma:
        values = _read(bare, "point" if point > comma else "comma")
    else:
        values = _read_without_evidence(bare, column)
    return np.where(fits(text, "%"), values / 100, values)


def _read(text: pa.Array, decimal: str) -> np.ndarray:
    valid = pc.if_else(fits(text, _NUMBER[decimal]), text, None)
    digits = pc.replace_substring(valid, "," if decimal == "point" else ".", "")
    return pc.cast(pc.replace_substring(digits, ",", "."), pa.float64()).to_numpy(zero_copy_only=False)


def _read_without_evidence(text: pa.Array, column: Column) -> np.ndarray:
    """Cells such as 1,234, which the rest of their column does not explain."""
    if column.source.decimal in ("point", "comma"):
        return _read(text, column.source.decimal)
    marked = fits(text, r"^[+-]?\d{1,3}[.,]\d{3}$")
    values = _read(text, "comma" if fits(text, r"^[+-]?\d+,\d+$").any() else "point")
    # With a mark in every cell the two readings differ by a factor, which changes no information.
    if marked.any() and (~marked & ~np.isnan(values)).any():
        row = int(marked.argmax())
        raise InputError(
            f"In {column}, {text[row].as_py()!r} at {column.place(row)} could have a decimal mark or a thousands "
            "separator. Say which mark is the decimal one: data.decimal=point or data.decimal=comma."
        )
    return values
