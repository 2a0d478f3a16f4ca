"""Writing a file so that a crash or a full disk leaves its last version whole."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """The temporary file lies beside the target, because a move across file systems is a copy."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
