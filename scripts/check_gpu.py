"""Check the install on this machine's GPU: run every GPU test, then time each precision beside the CPU.

python -m scripts.check_gpu [--tasks NAME,NAME] [--rows N] [--seeds N] [-k TESTS] [override ...]
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

import mine
from scripts import precision

SIMULATED = "This is the simulated device, not a GPU. Its times mean nothing."


def find_gpu() -> str | None:
    """The device that a job would get. If there is none, the job's own error says why."""
    overrides = ["accelerator=gpu", "preset=fast", "training.max_steps=1"]
    return mine.estimate(*mine.tasks.gaussian(1, 0.5).sample(200), overrides=overrides).device


def is_simulated() -> bool:
    return torch.cuda.get_device_name() == "Simulated"


def passes_tests(selection: str) -> bool:
    device = ["-m", "tests.simulated_cuda"] if is_simulated() else []
    options = ["-m", "gpu", "-k", selection, "-q", "--disable-warnings", "-p", "no:cacheprovider"]
    command = [sys.executable, *device, "-m", "pytest", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 0


def compare(names: Sequence[str], rows: int, seeds: int, overrides: Sequence[str]) -> pd.DataFrame:
    """Means over seeds, by task: the CPU in fp32, then the GPU in each precision."""
    runs = {
        "CPU": precision.measure(names, rows, seeds, [*overrides, "accelerator=cpu"], ["fp32"]),
        "simulated" if is_simulated() else "GPU": precision.measure(
            names, rows, seeds, [*overrides, "accelerator=gpu"]
        ),
    }
    table = pd.concat(runs, names=["device"]).groupby(["task", "device", "precision"], sort=False).mean()
    table = table.loc[table.index.unique("task")]
    cpu = table.groupby("task").transform("first")
    table.insert(2, "estimate - CPU's", table["estimate"] - cpu["estimate"])
    table["speed-up"] = cpu["seconds"] / table["seconds"]
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    precision.add_arguments(parser)
    parser.add_argument("-k", default="", metavar="TESTS", help="run only the tests that match, as in pytest")
    args = parser.parse_args(argv)
    try:
        names = [mine.tasks.get(name).name for name in args.tasks.split(",")]
        gpu = find_gpu()
        print(f"Running the GPU tests on {gpu}.", flush=True)
        passed = passes_tests(args.k)
        table = compare(names, args.rows, args.seeds, args.overrides)
    except mine.InputError as error:
        parser.exit(2, f"The GPU check cannot run. {error}\n")
    print(f"\n{gpu} beside {precision.processor()}; torch {torch.__version__}; {args.rows:,} rows; nats")
    print(table.round(3).to_string())
    print(f"\nThe {'chosen' if args.k else 'GPU'} tests {'passed' if passed else 'FAILED: see their report above'}.")
    if is_simulated():
        print(SIMULATED)
    parser.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
