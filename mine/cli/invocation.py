"""What was typed, and what follows from it: a default output folder, and the command that resumes."""

import hashlib
import secrets
import shlex
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mine.cluster import slurm
from mine.cluster.world import detect_launch


@dataclass(frozen=True)
class Invocation:
    words: tuple[str, ...]
    default_folder: str
    launched: bool  # by torchrun or srun, whose own arguments we cannot see

    @classmethod
    def of_this_process(cls) -> "Invocation":
        words = sys.orig_argv if sys.argv[0].endswith(".py") else sys.argv
        return cls(tuple(words), f"outputs/{_unique_name(sys.argv[1:])}", detect_launch() is not None)

    def folder(self, output_dir: object) -> str:
        return self.default_folder if output_dir is None else str(Path(str(output_dir)).expanduser())

    def resume_advice(self, output_dir: object) -> str:
        addition = [] if output_dir is not None else [f"output_dir={self.default_folder}"]
        if self.launched:
            return f"To resume, run the same command{''.join(f' with {word}' for word in addition)}."
        return f"To resume, run: {shlex.join([*self.words, *addition])}"


def _unique_name(arguments: list[str]) -> str:
    """Under SLURM the name survives a requeue, and tells apart the commands of one batch script."""
    if job := slurm.job_id():
        return f"slurm-{job}-{hashlib.sha256(repr(arguments).encode()).hexdigest()[:6]}"
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"
