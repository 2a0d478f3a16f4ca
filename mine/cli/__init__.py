"""The command line: `python train.py` in a checkout, `mine-train` anywhere."""

import gc
import io
import sys

from mine.cluster.signals import stop


def main() -> None:
    prepare_process()  # before the imports, which take a while
    from mine.cli.entry import run_command

    code = run_command()
    gc.freeze()  # or the exit spends long collecting what the system frees anyway
    sys.exit(code)


def prepare_process() -> None:
    """The first act of each process that runs a job: the command, a submitted job or a rank."""
    stop.listen()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name need not fit the terminal's encoding
