"""Adds the inner quotes that Hydra's grammar wants round paths and column names, so that users need not."""

import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

# An apostrophe inside a word opens no quote, and a bracket without a partner is an ordinary character.
_QUOTED = re.compile(r"""\\.|(?<![^\s,:(\[{])(['"])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_TEXT_KEY = re.compile(r"output_dir|tracking\.(?:experiment|run_name)|data\.(?:\w+_)?(?:path|key)")


def quote(override: str) -> str:
    """`key=value` in a form that Hydra reads as the user meant it.

    `données.csv`, `~/x` and `epoch=3.ckpt` are quoted, also inside lists and comma sweeps. Where a column may be
    meant, so is `1.10`, which would turn into 1.1. Whatever Hydra reads right stays as it is.
    """
    key, equals, value = override.partition("=")
    if value in (",", " ", "\t"):  # a delimiter
        return f"{key}='{value}'"
    return key + equals + ",".join(_element(item, key.lstrip("+~"), nested=False) for item in _split(value))


def _element(text: str, key: str, nested: bool) -> str:
    brackets, inner = text[:1] + text[-1:], text[1:-1]
    if brackets == "[]" and "]" not in _masked(inner):
        return f"[{','.join(_element(item, key, nested=True) for item in _split(inner))}]"
    if brackets == "{}" and "}" not in _masked(inner) and ":" in inner:
        entries = (item.partition(":") for item in _split(inner))
        return f"{{{','.join(name + colon + _element(value.strip(), key, True) for name, colon, value in entries)}}}"
    return text if _survives(text, key, nested) else QuotedString(text, Quote.single).with_quotes()


def _survives(text: str, key: str, nested: bool) -> bool:
    """Whether Hydra reads `text`, and keeps a name's spelling. Numeric settings accept a number given as text."""
    try:
        value = OverridesParser.create().parse_overrides([f"key={text}"])[0].value()
    except HydraException:
        return False
    if text.endswith(")") and not text.endswith("\\)"):  # one of Hydra's functions, or a column such as range(km)
        return not nested
    if isinstance(value, str | dict):
        return True
    if _TEXT_KEY.fullmatch(key):
        return text == "null"
    is_whole = type(value) is int and str(value) == text
    return is_whole or not key.startswith(("data.", "question.")) or not (nested or text.lower() == text.upper())


def _split(text: str) -> list[str]:
    """The items between the commas that are outside quotes and brackets."""
    return [text[slice(*item.span(1))].strip() for item in re.finditer("([^,]*),", _masked(text) + ",")]


def _masked(text: str) -> str:
    """With _ for each character that is escaped, quoted or in brackets."""
    text = _QUOTED.sub(lambda found: "_" * len(found[0]), text)
    while _BRACKETED.search(text):
        text = _BRACKETED.sub(lambda found: "_" * len(found[0]), text)
    return text
