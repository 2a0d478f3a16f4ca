"""A text file's content as UTF-8, however it was compressed and encoded."""

import io
import re
import zipfile
from pathlib import Path

from mine.data.limits import check_size
from mine.data.sources import listing
from mine.errors import InputError

# A table has too few letters to tell more apart: each further candidate takes some Western files for its own.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "iso-8859-1")
_FOREIGN_WORD = re.compile(rb"[\x80-\xff]{4}")
_PIECE = 2**24


def read_utf8(path: Path, encoding: str | None) -> tuple[bytes, str]:
    """The content, with \\n for every line end, and the encoding that it had."""
    raw = unpacked(path)
    encoding = encoding or _encoding_of(raw)
    binary = InputError(f"{path} holds pickled objects or other binary data, not text. Check its format and name.")
    if encoding is None:
        raise binary
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding).read()
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot decode {path}: {error}. Name its encoding, as in data.encoding=cp1250.") from None
    if "\0" in text:  # as an interrupted copy leaves behind
        raise binary
    return text.removeprefix("\ufeff").removesuffix("\x1a").encode(), encoding  # DOS ended files with that


def _encoding_of(raw: bytes) -> str | None:
    import chardet

    found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    is_legacy = found and not found.lower().startswith(("ascii", "utf"))
    # Whole words in another script are letters enough, and are never Western.
    lines = [line for line in raw[: 2**16].split(b"\n")[:-1] if _FOREIGN_WORD.search(line)] if is_legacy else []
    return (chardet.detect(b"\n".join(lines))["encoding"] if lines else None) or found


def unpacked(path: Path) -> bytes:
    from xopen import xopen

    if path.suffix.lower() == ".zip":
        return _unzipped(path)
    check_size(path.stat().st_size, str(path))
    packed, size = path.read_bytes(), 0  # without its name, so that the content decides
    with xopen(io.BytesIO(packed), "rb", threads=0) as file:  # measure first, so that a refusal takes no memory
        while piece := file.read(_PIECE):
            size += len(piece)
            check_size(size, f"{path}, once unpacked,")
    with xopen(io.BytesIO(packed), "rb", threads=0) as file:
        return file.read()


def _unzipped(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise InputError(f"{path} must hold one table, but has {listing(names)}. Unzip it, and name the file.")
        check_size(archive.getinfo(names[0]).file_size, f"{path}, once unpacked,")
        return archive.read(names[0])
