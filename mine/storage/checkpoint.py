"""checkpoints/*.ckpt: the line `mine-checkpoint <version> <SHA-256 of the rest>`, then `torch.save` of the fields."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from mine.errors import InputError
from mine.storage.versions import Format, Plain, Stored

_MAGIC = b"mine-checkpoint"
EARLIER_NAMES = {"fit-density": "second-opinion"}  # of a fit's file


class Checkpoint(Stored):
    """The state dicts of a fit's parts, which hold tensors and plain values only."""

    module: Plain
    optimizer: Plain
    scaler: Plain
    selection: Plain
    health: Plain
    preprocessing: Any  # what the estimator fitted before the first step. The weights mean nothing without it


def _from_version_1(state: Plain) -> Plain:
    """It held no preprocessing, which is fitted again."""
    return state | {"preprocessing": None}


def _from_version_2(state: Plain) -> Plain:
    """A critic's preprocessing held each fold's design effect too."""
    if state["preprocessing"]:
        state["preprocessing"][0]["fields"].pop("design_effects", None)
    return state


FORMAT = Format([_from_version_1, _from_version_2])


def encode(checkpoint: Checkpoint) -> bytes:
    torch.save(dict(checkpoint), payload := io.BytesIO())
    return b"%s %d %s\n%s" % (_MAGIC, FORMAT.version, _checksum(payload.getvalue()), payload.getvalue())


def decode(content: bytes, path: Path) -> Checkpoint:
    """Tensors come back on the CPU."""
    header, _, payload = content.partition(b"\n")
    match header.split(b" "):
        case [magic, version, checksum] if magic == _MAGIC and version.isdigit() and int(version):
            FORMAT.check(int(version), path, "Delete that file to train again, or upgrade mine-mi.")
            if checksum == _checksum(payload):
                state = torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)
                return Checkpoint(**FORMAT.migrate(state, int(version), path))
    raise InputError(
        f"The checkpoint {path} is damaged: its checksum does not match. Delete that file to train again, or choose "
        "another output_dir."
    )


def _checksum(payload: bytes) -> bytes:
    return hashlib.sha256(payload).hexdigest().encode()
