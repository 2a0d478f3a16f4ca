"""A text file's lines, however it was compressed and encoded."""

import io
import re
import zipfile
from pathlib import Path

from mine.errors import InputError
from mine.io.limits import check_size
from mine.io.names import listing

# A table has too few letters to tell more apart: each further candidate takes some Western files for its own.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "iso-8859-1")
_CODE_FENCE = re.compile(r"(\s*)```\w*( *\n.*\n)```\s*", re.DOTALL)  # Markdown's
_PIECE = 2**24


def read_lines(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """The lines, and the encoding that they had. The last is empty if the file ends in a line end."""
    import chardet

    raw = _unpacked(path)
    encoding = encoding or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding).read() if encoding else ""
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot decode {path}: {error}. Name its encoding, as in data.encoding=cp1250.") from None
    if encoding is None or "\0" in text:  # as an interrupted copy leaves behind
        raise InputError(f"{path} holds pickled objects or other binary data, not text. Check its format and name.")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")  # DOS ended files with that
    if fenced := _CODE_FENCE.fullmatch(text):
        text = "".join(fenced.groups())
    return text.split("\n"), encoding


def _unpacked(path: Path) -> bytes:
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
