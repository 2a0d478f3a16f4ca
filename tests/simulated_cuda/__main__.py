"""Runs a script, `-m module` or `-c code` on the simulated device, and prints the counts at the end."""

import atexit
import os
import runpy
import sys
from pathlib import Path

from tests import simulated_cuda

USAGE = "usage: [SIMULATED_GPUS=2] python -m tests.simulated_cuda (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def main():
    mode = sys.argv[1] if sys.argv[1:2] in (["-m"], ["-c"]) else None
    sys.argv = sys.argv[2 if mode else 1 :]
    if refusal := simulated_cuda.why_unavailable() if sys.argv else USAGE:
        sys.exit(refusal)
    simulated_cuda.install(int(os.environ.get("SIMULATED_GPUS", 1)))
    atexit.register(lambda: print(f"Simulated CUDA device: {simulated_cuda.COUNTS}", file=sys.stderr))
    if mode == "-c":
        exec(sys.argv[0], {"__name__": "__main__"})
    elif mode == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
