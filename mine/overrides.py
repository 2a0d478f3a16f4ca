"""Adds the inner quotes that Hydra's grammar wants round paths and column names, so that users need not."""

import re

from hydra.core.override_parser.types import Quote, QuotedString

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_PLAIN = re.compile(r"(?:\$\{[^}]+\}|\\[\\()\[\]{}:=, ]|[\w/\\+.$%*@?|: -])*+", re.ASCII)
_FUNCTION = re.compile(r"(?:range|choice|interval|glob|sort|shuffle|tag|int|float|str|bool)\(.*\)")
_FRACTION_OR_PADDED = re.compile(r"[+-]?[\d_]*\.[\d_]*|\+\d+|-0|\d+(?:_\d+)+")
_LITERAL = re.compile(r"[+-]?(?:[\d_.]+(?:e[+-]?\d+)?|inf|nan)|true|false|null", re.IGNORECASE)
_WHOLE = re.compile(r"0|-?[1-9]\d*")
_OPENING = {")": "(", "]": "[", "}": "{"}

# Keys whose value is always text, and keys whose value may name a column.
_TEXT_KEY = re.compile(r"output_dir|tracking\.(?:experiment|run_name)|data\.(?:\w+_)?(?:path|key)")
_COLUMN_KEY = re.compile(r"(?:data|question)\..+")


def quote(override: str) -> str:
    """`key=value` in a form that Hydra reads as the user meant it.

    `données.csv`, `~/x` and `epoch=3.ckpt` are quoted, also inside lists and comma sweeps. Where a column may be
    meant, so is `1.10`, which would turn into 1.1. Whatever is already quoted, or plain, stays as it is.
    """
    key, equals, value = override.partition("=")
    if not equals:
        return override
    if value in (",", " ", "\t"):  # a delimiter
        return f"{key}={_as_text(value)}"
    return f"{key}={','.join(_element(item, key.lstrip('+~')) for item in _split(value))}"


def _as_text(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _element(text: str, key: str, nested: bool = False) -> str:
    if _QUOTED.fullmatch(text) or (_FUNCTION.fullmatch(text) and not nested):
        return text
    if _is_enclosed(text, "[]"):
        return f"[{','.join(_element(item, key, nested=True) for item in _split(text[1:-1]))}]"
    if _is_enclosed(text, "{}") and (":" in text or text == "{}"):
        entries = (item.partition(":") for item in _split(text[1:-1]))
        pairs = (name + colon + _element(value.strip(), key, nested=True) for name, colon, value in entries)
        return f"{{{','.join(pairs)}}}"
    if _PLAIN.fullmatch(text) and not _loses_its_spelling(text, key, nested):
        return text
    return _as_text(text)


def _loses_its_spelling(text: str, key: str, nested: bool) -> bool:
    """Whether Hydra would turn a name into a number or a flag. Numeric settings accept a number given as text."""
    if not _LITERAL.fullmatch(text):
        return False
    if _TEXT_KEY.fullmatch(key):
        return text != "null"
    if not _COLUMN_KEY.fullmatch(key):
        return False
    return not _WHOLE.fullmatch(text) if nested else bool(_FRACTION_OR_PADDED.fullmatch(text))


def _is_enclosed(text: str, brackets: str) -> bool:
    return text.startswith(brackets[0]) and _bracket_pairs(text).get(0) == len(text) - 1


def _split(text: str) -> list[str]:
    """The items between the commas that are outside quotes and brackets."""
    pairs = _bracket_pairs(text)
    commas = [
        at
        for at, symbol in _punctuation(text)
        if symbol == "," and not any(start < at < end for start, end in pairs.items())
    ]
    return [text[start + 1 : end].strip() for start, end in zip([-1, *commas], [*commas, len(text)], strict=True)]


def _bracket_pairs(text: str) -> dict[int, int]:
    """Where each bracket closes. One without a partner, as in the column `a)`, is an ordinary character."""
    pairs: dict[int, int] = {}
    unclosed: list[int] = []
    for at, symbol in _punctuation(text):
        if symbol in _OPENING.values():
            unclosed.append(at)
        elif partners := [start for start in unclosed if text[start] == _OPENING.get(symbol)]:
            pairs[partners[-1]] = at
            del unclosed[unclosed.index(partners[-1]) :]
    return pairs


def _punctuation(text: str) -> list[tuple[int, str]]:
    """Commas and brackets, but for escaped and quoted ones. An apostrophe inside a word opens no quote."""
    tokens = re.finditer(rf"\\.|(?<![^\s,:(\[{{])(?:{_QUOTED.pattern})|([,()\[\]{{}}])", text, re.DOTALL)
    return [(token.start(), token[1]) for token in tokens if token[1]]
