"""Numbers as people write them: 1,234.5 and 1.234,5 and 12 % and (7.50) and −3."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.errors import InputError
from mine.io.frames import Column
from mine.io.limits import MIN_ROWS

_CURRENCY = "[$€£¥₹]"
_SPACES = "\u00a0\u202f\u2009 "
_EXPONENT = r"([eE][+-]?\d+)?"
_NUMBER = {
    "point": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}$|^[+-]?(?i:inf|infinity)$",
    "comma": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$|^[+-]?(?i:inf|infinity)$",
}
_SURE_POINT = r"^-?0?\.|\.(\d{0,2}|\d{4,})$"  # one that cannot group thousands
_DECORATIONS = [
    ("[−–]", "-"),
    (rf"^'|'$|^=\"|\"$|[{_SPACES}]*({_CURRENCY}|%)[{_SPACES}]*", ""),
    (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),  # accountants' negatives
    *2 * [(rf"(\d)[{_SPACES}'’](\d{{3}})\b", r"\1\2")],  # twice, since neighbouring matches overlap
]


def fits(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _undecorated(text: pa.Array) -> pa.Array:
    for pattern, replacement in _DECORATIONS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def looks_numeric(text: pa.Array) -> np.ndarray:
    return fits(_undecorated(text), "|".join(_NUMBER.values()))


def plain_numbers(text: pa.Array) -> np.ndarray | None:
    """Most columns of most files need no cleaning, which would take five times as long as reading them."""
    head = text[:MIN_ROWS]
    with suppress(pa.ArrowInvalid):
        head.cast(pa.float64())  # a cast is slow to fail on a whole column of words
        if fits(head, _SURE_POINT).any() or not pc.match_substring(text, ".").true_count:
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def parse_numbers(text: pa.Array, column: Column) -> np.ndarray:
    """Each cell's value as float64, or NaN where it is no number. The column's cells decide its decimal mark."""
    if (plain := plain_numbers(text)) is not None:
        return plain
    bare = _undecorated(text)
    lead = fits(bare, _NUMBER["point"]).sum() - fits(bare, _NUMBER["comma"]).sum()
    values = _read(bare, "point" if lead > 0 else "comma" if lead < 0 else _decimal_without_evidence(bare, column))
    return np.where(fits(text, "%"), values / 100, values)


def _read(text: pa.Array, decimal: str) -> np.ndarray:
    valid = pc.if_else(fits(text, _NUMBER[decimal]), text, None)
    digits = pc.replace_substring(valid, "," if decimal == "point" else ".", "")
    return pc.cast(pc.replace_substring(digits, ",", "."), pa.float64()).to_numpy(zero_copy_only=False)


def _decimal_without_evidence(text: pa.Array, column: Column) -> str:
    """For cells such as 1,234, which the rest of their column does not explain."""
    if column.source.decimal in ("point", "comma"):
        return column.source.decimal
    marked = fits(text, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    has_commas, point_is_likelier = fits(text.filter(marked), ",").any(), column.source.decimal is None
    if not marked.any() or not fits(text, r"^[+-]?0*[1-9]\d*$").any():
        # The two readings differ by a factor, which changes no information.
        return "comma" if has_commas and not point_is_likelier else "point"
    # Beside whole numbers, many values that all have three digits after the mark suggest that it groups thousands.
    suggests_groups = len(pc.unique(text.filter(marked))) >= MIN_ROWS
    if point_is_likelier and suggests_groups == has_commas:
        return "point"
    row = int(marked.argmax())
    raise InputError(
        f"In {column}, {text[row].as_py()!r} at {column.place(row)} could have a decimal mark or a thousands "
        "separator. Say which mark is the decimal one: data.decimal=point or data.decimal=comma."
    )
