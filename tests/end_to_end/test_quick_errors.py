"""A typo is reported before the libraries that take seconds to import."""

import json
import subprocess
import sys

from tests.end_to_end.processes import CHECKOUT

# One interpreter runs all commands, so a slow import shows in the command that made it, and in all after it.
PROGRAM = """
import contextlib, io, json, sys
sys.path.insert(0, sys.argv[1])
from hydra.core.global_hydra import GlobalHydra
from mine.cli import main

for command in json.loads(sys.argv[2]):
    sys.argv = ["train.py", *command.split()]
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        try:
            main()
        except SystemExit as leaving:
            code = leaving.code
    GlobalHydra.instance().clear()
    slow = sorted(sys.modules.keys() & {"torch", "lightning", "mlflow", "matplotlib", "sklearn", "pandas"})
    print(json.dumps([code, said.getvalue(), slow]))
"""
FILE = "data=file data.path=table.csv"
BEFORE_PANDAS = {"--help": (0, "bound: dv, infonce"), "sed=1": (2, "no such key")}
BEFORE_TORCH = {
    "data=file data.path=gone.csv": (2, "no file gone.csv"),
    f"{FILE} data.y=efect": (2, "Did you mean 'effect'"),
    f"{FILE} data.y=effect data.given=dos question=screen": (2, "Did you mean 'dose'"),
    f"{FILE} data.y=efect devices=2": (2, "Did you mean 'effect'"),
}


def test_help_and_typos_import_nothing_slow(tmp_path):
    (tmp_path / "table.csv").write_text("dose,age,effect\n" + "".join(f"{i},{i % 7},{i % 5}\n" for i in range(50)))
    commands = BEFORE_PANDAS | BEFORE_TORCH
    program = [sys.executable, "-c", PROGRAM, str(CHECKOUT), json.dumps(list(commands))]
    lines = subprocess.check_output(program, cwd=tmp_path, text=True).splitlines()
    for (command, (code, message)), line in zip(commands.items(), lines, strict=True):
        ended_with, said, slow = json.loads(line)
        assert (ended_with, message in said) == (code, True), said
        assert set(slow) <= ({"pandas"} if command in BEFORE_TORCH else set()), command
