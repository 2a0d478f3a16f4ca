"""Every failure to read a file becomes a message that names it."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mine.errors import InputError
from mine.io.limits import check_size


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    """Also a decorator. Each library has errors of its own for a damaged file, so this takes them all."""
    try:
        yield
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"There is no permission to read {path}. Change its permissions, or copy it.") from None
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(
            f"Cannot read {path}: {cause}. It may be truncated, damaged or in another format than its name says. "
            "Copy or save it again."
        ) from error


def pickle_error(what: object) -> InputError:
    return InputError(
        f"{what} holds pickled Python objects. Loading them could run code, so they are never read. "
        "Save plain arrays of numbers or strings instead, as .npz, .safetensors, Parquet or CSV."
    )


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), f"{path}, once unpacked,")
