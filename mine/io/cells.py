"""What one column holds: numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mine.errors import InputError
from mine.io.dates import looks_like_date, parse_dates
from mine.io.frames import Column
from mine.io.numerals import fits, parse_numbers, plain_numbers

MISSING = (
    *("NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>"),
    *("NaN", "nan", "-NaN", "-nan", "NaT", "NULL", "null", "\\N", "?"),
)
# Among words these can be real categories, such as a treatment of "none".
MISSING_NUMBER = (
    *MISSING,
    *("na", "NAN", "Null", "None", "none", "NONE", "nil", "Missing", "missing", "MISSING", "-", "--", "–", "—", "."),
)
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|jpe|jfif|avif|bmp|gif|tiff?|webp|p[bgp]m)$", re.IGNORECASE)
MAX_EXACT = 2**53  # float64 holds every whole number up to here
_COMPLEX = r"^\(?[-+\d.eE ]*\d\.?[ij]\)?$"


@dataclass(frozen=True)
class Categories:
    codes: np.ndarray  # (N,) int64; -1 where missing
    names: tuple[str, ...]


def spell(value: Any) -> str | None:
    """A value as text, the same for 3, 3.0 and "3". None if it is missing."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else repr(float(value))
    return str(int(value)) if isinstance(value, bool | np.bool_) else str(value)


def as_text(values: Any) -> pa.Array:
    """Trimmed text, null where a cell is empty."""
    if not isinstance(values, pa.Array):
        values = pa.array([spell(value) for value in values.tolist()], pa.large_string())
    text = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.equal(text, ""), None, text)


def is_numeric(values: Any) -> bool:
    return not isinstance(values, pa.Array) and values.dtype.kind in "biufc"


def looks_like_image(name: str) -> bool:
    return bool(_IMAGE_SUFFIX.search(name))


def holds_image_paths(column: Column) -> bool:
    if len(column.shape) > 1 or is_numeric(column.values):
        return False
    head = column.values[:20].tolist()
    names = [str(cell).strip() for cell in head if isinstance(cell, str | Path) and str(cell).strip()]
    return sum(map(looks_like_image, names)) > len(names) / 2


def _gaps_among_words(column: Column, missing: Sequence[str] | None) -> Sequence[str]:
    return missing if missing is not None else () if column.source.typed else MISSING


def read_texts(column: Column, missing: Sequence[str] | None) -> list[str | None]:
    return _without(as_text(column.values), _gaps_among_words(column, missing)).to_pylist()


def read_categories(column: Column, missing: Sequence[str] | None) -> Categories:
    spellings = _gaps_among_words(column, missing)
    if is_numeric(column.values):  # spell each distinct value once, not each row
        distinct, inverse = np.unique(column.values, return_inverse=True)
        present = _without(as_text(distinct), spellings)
        kept = present.is_valid().to_numpy(zero_copy_only=False)
        return Categories(np.where(kept, kept.cumsum() - 1, -1)[inverse], tuple(present.drop_null().to_pylist()))
    text = _without(as_text(column.values), spellings)
    distinct = pc.unique(text).drop_null()
    # Text that looks the same is the same, whatever its spaces and the form of its accents.
    normal = [" ".join(unicodedata.normalize("NFC", name).split()) for name in distinct.to_pylist()]
    names = sorted(set(normal))
    if fits(distinct, r"^-?\d+(\.\d+)?$").all():
        names.sort(key=float)
    positions = {name: code for code, name in enumerate(names)}
    codes = np.array([*(positions[name] for name in normal), -1])
    return Categories(codes[pc.index_in(text, distinct).fill_null(-1).to_numpy()], tuple(names))


def read_column(column: Column, missing: Sequence[str] | None, must_be_numeric: bool) -> np.ndarray | Categories:
    """(N,) numbers, datetime64 or timedelta64, with NaN for gaps, if most cells are such; and else categories."""
    values = column.values
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return values
    if isinstance(values, pa.Array):
        if column.source.typed and not must_be_numeric:
            return read_categories(column, missing)
        plain = plain_numbers(values) if missing is None else None
        if plain is not None and np.isfinite(plain).all() and not _are_codes(values, plain, column):
            return plain
    text = _without(as_text(values), MISSING_NUMBER if missing is None else missing)
    present = text.is_valid().to_numpy(zero_copy_only=False)
    numbers = _numbers(text, present, column, must_be_numeric)
    stray = present & np.isnan(numbers)
    if not stray.any() and (present.any() or must_be_numeric):
        if not must_be_numeric and _are_codes(text.drop_null(), numbers[present], column):
            return read_categories(replace(column, values=text), missing)
        return numbers
    if not must_be_numeric and stray.sum() >= present.sum() / 2 and not _has_many_numbers(numbers, text, stray):
        return read_categories(column, missing)
    row = int(stray.argmax())
    others = f", like {stray.sum() - 1:,} more of its cells" if stray.sum() > 1 else ""
    raise InputError(
        f"In {column}, {text[row].as_py()[:60]!r} at {column.place(row)} is not a number{others}. Correct it, "
        f"list it in data.missing_values, or read the column as categories with data.categorical=[{column.name}]."
    )


def _are_codes(text: pa.Array, numbers: np.ndarray, column: Column) -> bool:
    """Whether cells that differ would merge as numbers: 01 and 1, or 18 digits that a float cannot tell apart.

    So do 1.1 and 1.10, but not in a text file, which has no other way to write a number.
    """
    pattern = r"^-?\d+$" if column.source.encoding else r"^-?\d+(\.\d+)?$"
    if not fits(text[:1], pattern).all() or not fits(distinct := pc.unique(text), pattern).all():
        return False
    return _merges(int((~fits(distinct, r"^-[0.]+$")).sum()), numbers)  # rounding leaves -0 beside 0


def holds_long_codes(values: Any) -> bool:
    """Whether these are whole numbers that floats cannot tell apart."""
    if not is_numeric(values) or values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return False
    floats = values[:].astype(float)
    return bool((abs(floats) >= MAX_EXACT).any()) and _merges(len(np.unique(values[:])), floats)


def _merges(distinct: int, floats: np.ndarray) -> bool:
    """A few clashes are no sign of codes: times in nanoseconds have them too."""
    return len(np.unique(floats)) < 0.99 * distinct


def numbers_among(spellings: Sequence[str]) -> list[float]:
    numbers = []
    for spelling in spellings:
        with suppress(ValueError):
            numbers.append(float(spelling))
    return [number for number in numbers if not np.isnan(number)]


def _has_many_numbers(numbers: np.ndarray, text: pa.Array, stray: np.ndarray) -> bool:
    """Measurements among which a few words such as "<LOD" recur, however often."""
    return len(np.unique(numbers[~np.isnan(numbers)])) > 10 * max(2, len(pc.unique(text.filter(stray))))


def _numbers(text: pa.Array, present: np.ndarray, column: Column, must_be_numeric: bool) -> np.ndarray:
    numbers = parse_numbers(text, column)
    if not (present & np.isnan(numbers)).any():
        return numbers
    if fits(text, "^(?i:true|false)$").sum() == present.sum():
        return np.where(present, fits(text, "^(?i:true)$"), np.nan)
    if fits(text, _COMPLEX).sum() > present.sum() / 2:
        return np.array([_complex(cell) for cell in text.to_pylist()])
    are_dates = looks_like_date(text, must_be_numeric).sum() > present.sum() / 2
    return parse_dates(text, column) if are_dates else numbers


def _complex(cell: str | None) -> complex:
    try:
        return complex((cell or "").replace(" ", "").replace("i", "j"))
    except ValueError:
        return complex("nan")


def _without(text: pa.Array, spellings: Sequence[str]) -> pa.Array:
    """A number among the spellings goes by its value, so -999 also stands for -999.0."""
    unwanted = list(spellings)
    if numbers := numbers_among(spellings):
        distinct = pc.unique(text).drop_null()
        distinct = distinct.filter(fits(distinct, r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"))
        same = distinct.filter(np.isin(pc.cast(distinct, pa.float64()), numbers))
        unwanted += same.to_pylist()
    return pc.if_else(pc.is_in(text, pa.array(unwanted, text.type)), None, text)
