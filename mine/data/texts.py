"""A column of free text, for a backbone to read."""

from collections.abc import Sequence

import numpy as np

from mine.data.variables import Texts
from mine.io.cells import as_text, holds_image_paths, is_numeric, read_texts
from mine.io.frames import Column
from mine.io.numerals import fits

SKETCH_COLUMNS, SKETCHED_CHARACTERS = 64, 1000
_NUMBERS = r"^[-+\d.eE,\s\[\]]*$"  # one, or a list as pandas writes it to a CSV


def holds_strings(column: Column) -> bool:
    if len(column.shape) > 1 or is_numeric(column.values):
        return False
    return any(isinstance(cell, str | bytes) for cell in column.values.tolist())


def holds_texts(column: Column) -> bool:
    """Every cell of a text file is a string, also a number or a path."""
    if not holds_strings(column) or holds_image_paths(column):
        return False
    return not fits(as_text(column.values).drop_null(), _NUMBERS).all()


def as_texts(column: Column, missing: Sequence[str] | None) -> Texts:
    """The sketch holds the hashed counts of each text's runs of three characters."""
    from sklearn.feature_extraction.text import HashingVectorizer

    strings = read_texts(column, missing)
    hasher = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=SKETCH_COLUMNS, dtype=np.float32)
    sketch = hasher.transform(f" {(text or '')[:SKETCHED_CHARACTERS]} " for text in strings).toarray()
    sketch[[text is None for text in strings]] = np.nan
    return Texts(column.name, np.array(strings, object), sketch)
