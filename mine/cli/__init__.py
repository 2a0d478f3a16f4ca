"""The command line: `python train.py` in a checkout, `mine-train` anywhere."""

import gc
import io
import sys

from mine.cluster.signals import stop


def main() -> None:
    prepare_process()  # before the imports, which take a while
    from mine.cli.command import Command
    from mine.cli.exits import explain
    from mine.cli.job import work
    from mine.cli.sweep import run_sweep
    from mine.config.compose import hydra_errors
    from mine.errors import InputError
    from mine.tracking.origin import Origin

    try:
        with hydra_errors():
            command = Command.read()
            if (config := command.single_job()) is None:
                code = run_sweep(command)
            else:
                origin = Origin(resume_advice=command.resume_advice(config.output_dir))
                config.output_dir = command.folder(config.output_dir)
                code = work(config, origin)
    except (InputError, OSError) as error:
        code = explain(error)
    gc.freeze()  # or the exit spends long collecting what the system frees anyway
    sys.exit(code)


def prepare_process() -> None:
    """The first act of each process that runs a job: the command, a submitted job or a rank."""
    stop.listen()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name need not fit the terminal's encoding
