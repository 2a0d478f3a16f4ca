"""A text file's content as UTF-8, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mine.data.limits import check_size
from mine.errors import InputError

_UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = {  # UTF-32's marks start with UTF-16's, so they go first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_PIECE = 2**24


def read_utf8(path: Path, encoding: str | None) -> bytes:
    """With \\n after every line but perhaps the last."""
    raw = _unpacked(path)
    try:
        encoding = encoding or _guess_encoding(raw)
        data = raw if raw.isascii() and encoding == "utf-8" else raw.decode(encoding).encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot decode {path}: {error}. Name its encoding, as in data.encoding=cp1250.") from None
    if b"\0" in data:
        raise InputError(f"{path} is not a text table: it holds binary data. Check its format and its extension.")
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")  # DOS ended files with that
    return re.sub(rb"\r+\n|\r", b"\n", data) if b"\r" in data else data


def _unpacked(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(8)
    unpack = next((opener for magic, opener in _UNPACKERS.items() if start.startswith(magic)), None)
    if unpack is None:
        check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    size = 0
    with unpack(path) as file:  # measure first, so that a refusal takes no memory
        while piece := file.read(_PIECE):
            size += len(piece)
            check_size(size, f"{path}, once unpacked,")
    with unpack(path) as file:
        return file.read()


def _guess_encoding(raw: bytes) -> str:
    if marked := next((name for mark, name in _MARKS.items() if raw.startswith(mark)), None):
        return marked
    sample = raw[:4096]
    for name, high_bytes in (("utf-16-le", sample[1::2]), ("utf-16-be", sample[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return name
    if raw.isascii() or _decodes(raw, "utf-8"):
        return "utf-8"
    # Guessers go wrong on a few Western accents, so ask one only about whole words in another script.
    if words := re.findall(rb"[^\n]*[\x80-\xff]{4}[^\n]*", raw[:65536]):
        from charset_normalizer import from_bytes

        if (guess := from_bytes(b"\n".join(words)).best()) and _decodes(raw, guess.encoding):
            return guess.encoding
    return "cp1252" if _decodes(raw, "cp1252") else "latin-1"


def _decodes(raw: bytes, encoding: str) -> bool:
    try:
        raw.decode(encoding)
    except UnicodeError:
        return False
    return True
