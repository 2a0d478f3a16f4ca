"""The command line: `python train.py` in a checkout, `mine-train` anywhere."""

import sys

from mine.cluster.signals import stop


def main() -> None:
    stop.listen()  # before the imports, which take a while
    from mine.cli.entry import run_command

    sys.exit(run_command())
