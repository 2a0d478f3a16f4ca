"""On the rows that are kept: drops constant columns, recognises a label, and warns of typos."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mine.data.stores import chunks, pick_columns, settle
from mine.data.symbols import id_notices
from mine.data.tables import stack_codes, table_of
from mine.data.variables import RowStore, Table, Texts, Variable, store_of
from mine.errors import InputError, Notice
from mine.io.cells import Categories
from mine.io.limits import MAX_CATEGORIES
from mine.io.names import listing, plain

MAX_INFERRED_LABELS = 1000
ROWS_PER_INFERRED_LABEL = 10
SENTENCE_WORDS = 4


def clean_variable(variable: Variable, side: str, numeric: Collection[str]) -> tuple[Variable, list[Notice]]:
    """`numeric` names the columns that the user has vouched for as numbers."""
    if isinstance(variable, Table):
        return _clean_table(variable, side, numeric)
    if len(set(variable.strings)) > 1 if isinstance(variable, Texts) else varies(store_of(variable)).any():
        return variable, [] if isinstance(variable, Texts) else list(variable.notices)
    empty = table_of(np.empty((len(variable), 0)), (), {})
    return empty, [Notice("constant_column", f"Every row of {side} is the same, so it carries no information.")]


def _clean_table(table: Table, side: str, numeric: Collection[str]) -> tuple[Table, list[Notice]]:
    """Without constant columns or unused categories; and as a label, if that is what its one column is."""
    varying = np.flatnonzero(varies(table.numeric))
    labels = {}
    for name, codes, categories in zip(table.categorical_names, table.codes.T, table.categories, strict=True):
        used = np.bincount(codes, minlength=len(categories)) > 0
        if used.sum() > 1:
            _check_category_count(name, side, int(used.sum()), len(table))
            labels[name] = Categories((used.cumsum() - 1)[codes], tuple(categories[i] for i in np.flatnonzero(used)))
    kept = replace(
        table,
        numeric=settle(pick_columns(table.numeric, varying)),
        numeric_names=tuple(table.numeric_names[position] for position in varying),
        codes=stack_codes([label.codes for label in labels.values()], len(table)),
        categorical_names=tuple(labels),
        categories=tuple(label.names for label in labels.values()),
    )
    notices = _constant_notices(table, kept, side) + _typo_notices(kept, side)
    notices += _free_text_notices(kept, side) + ([] if numeric else id_notices(kept, side))
    is_lone_number = len(kept.numeric_names) == 1 and not labels and kept.numeric_names[0] not in numeric
    return (_as_label_if_whole(kept) if is_lone_number else kept), notices


def varies(store: RowStore) -> np.ndarray:
    """Which entries differ between rows. Stops reading once all do."""
    first = store[:1]
    seen = np.zeros(store.shape[1:], bool)
    for _, block in chunks(store):
        seen |= ((block != first) & ~(np.isnan(block) & np.isnan(first))).any(axis=0)
        if seen.all():
            break
    return seen


def _check_category_count(name: str, side: str, count: int, rows: int) -> None:
    if count > min(MAX_CATEGORIES, 0.75 * rows):
        raise InputError(
            f"Column {name!r} of {side} has {count:,} different values in {rows:,} rows: it looks like an id or "
            f"free text, not a label. The limit is {MAX_CATEGORIES:,} categories, and three for every four rows. "
            "Leave it out, use it as data.id or data.groups, or list it in data.numeric if it holds numbers or dates. "
            f"{_text_advice(side)}".rstrip()
        )


def _text_advice(side: str) -> str:
    if side == "given":
        return ""
    return (
        f"To read it as text, make it all of {side} and name a pretrained model, as in "
        f"encoder.{side}.backbone=distilbert/distilbert-base-uncased."
    )


def _free_text_notices(table: Table, side: str) -> list[Notice]:
    """Sentences that recur often enough to pass for categories, but too rarely to be learned as such."""
    return [
        Notice(
            "free_text",
            f"Column {name!r} of {side} looks like free text, but was read as {len(categories):,} unrelated "
            f"categories, so what the texts say is lost. {_text_advice(side)}".rstrip(),
        )
        for name, categories in zip(table.categorical_names, table.categories, strict=True)
        if len(categories) * ROWS_PER_INFERRED_LABEL > len(table)
        and np.median([len(category.split()) for category in categories]) >= SENTENCE_WORDS
    ]


def _constant_notices(before: Table, after: Table, side: str) -> list[Notice]:
    kept = {*after.numeric_names, *after.categorical_names}
    dropped = [name for name in (*before.numeric_names, *before.categorical_names) if name not in kept]
    if not dropped:
        return []
    outcome = f"so {side} carries no information" if after.is_constant else "and left out"
    return [Notice("constant_column", f"Constant in {side}, {outcome}: {listing(dropped)}.")]


def _typo_notices(table: Table, side: str) -> list[Notice]:
    """A rare "Cat" among many "cat" is a slip. It is not merged, since "Aa" and "AA" are not."""
    notices = []
    for name, codes, categories in zip(table.categorical_names, table.codes.T, table.categories, strict=True):
        counts = np.bincount(codes)
        commonest: dict[str, int] = {}
        for code in np.argsort(-counts):
            usual = commonest.setdefault(plain(categories[code]).rstrip("."), code)
            if counts[code] * 5 <= counts[usual] and len(categories[code]) > 1:
                message = (
                    f"Column {name!r} of {side} has both {categories[usual]!r} and {categories[code]!r}, which were "
                    "kept apart. If they mean the same, spell them alike."
                )
                notices.append(Notice("similar_categories", message))
                break
    return notices


def _as_label_if_whole(table: Table) -> Table:
    values = table.numeric[:][:, 0]
    if (values % 1).any():
        return table
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > min(MAX_INFERRED_LABELS, len(table) / ROWS_PER_INFERRED_LABEL):
        return table
    categories = tuple(str(int(value)) for value in distinct)
    no_numbers = np.empty((len(table), 0))
    return Table(no_numbers, (), codes[:, None], table.numeric_names, (categories,), True, table.input_names)
