"""Time and memory of `train.py` on large inputs, and the cost of screening. Linux only, for /proc.

python scripts/scale.py large     # a memory-mapped 2,000,000 × 512 float32 array against labels; 4 GB of disk
python scripts/scale.py growth    # the same at 100,000 and 1,000,000 rows
python scripts/scale.py screen    # 30 columns of 10,000 rows, against single estimates
python scripts/scale.py devices   # two CPU devices of one thread each, beside one: a screen, and an image estimate

Further arguments are overrides. The data goes to a temporary folder (see TMPDIR), and is deleted afterwards.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

import mine

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
COLUMNS, CLASSES = 512, 10


class Cost(NamedTuple):
    wall: float
    cpu: float
    private_gb: float  # the peak of anonymous memory, which leaves out the pages of a mapped file

    def __str__(self) -> str:
        return f"{self.wall:.0f} s, {self.cpu:.0f} CPU s, {self.private_gb:.2f} GB private"


def train(folder: Path, overrides: list[str]) -> Cost:
    started, before, peak = time.perf_counter(), os.times(), 0
    command = [sys.executable, str(TRAIN), "data=file", "progress=false", *overrides]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, 1024 * int(found[1]))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(time.perf_counter() - started, cpu, peak / 1e9)


def write_embeddings(folder: Path, rows: int) -> float:
    """Unit Gaussians around a mean for each class. Returns the MI, from the exact posterior of these rows."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 2 / np.sqrt(COLUMNS), (CLASSES, COLUMNS)).astype(np.float32)
    labels = rng.integers(CLASSES, size=rows)
    np.save(folder / "y.npy", labels)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, COLUMNS))
    total = 0.0
    for start in range(0, rows, 20_000):
        chosen = labels[start : start + 20_000]
        x[start : start + 20_000] = block = means[chosen] + rng.standard_normal((len(chosen), COLUMNS), np.float32)
        posterior = log_softmax(block @ means.T - (means**2).sum(axis=1) / 2, axis=1)
        total += float(posterior[np.arange(len(chosen)), chosen].sum())
    x.flush()
    return float(np.log(CLASSES)) + total / rows


def embeddings(rows: int, overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        truth = write_embeddings(Path(name), rows)
        cost = train(Path(name), ["data.x_path=x.npy", "data.y_path=y.npy", "output_dir=out", *overrides])
        estimate = json.loads(Path(name, "out", "result.json").read_text())["mi"]
    print(f"{rows:,} × {COLUMNS}: {cost}; {estimate:.3f} nats, against a true {truth:.3f}", flush=True)


def screen(overrides: list[str]) -> None:
    """Three of the columns matter: one linearly, one through its square and one through its sine."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(10_000, 30))).add_prefix("c")
    y = x["c0"] + x["c1"] ** 2 + 1.5 * np.sin(3 * x["c2"]) + 0.5 * rng.normal(size=len(x))

    mine.estimate(x["c0"][:200], y[:200], overrides=["preset=fast"])  # pays for the imports
    started = time.process_time()
    for column in ("c0", "c1", "c2", "c3"):
        mine.estimate(x[column], y, overrides=overrides)
    single = (time.process_time() - started) / 4
    started = time.process_time()
    table = mine.screen(x, y, overrides=overrides).table
    batch = time.process_time() - started
    print(f"Python: {batch:.1f} CPU s, or {batch / single:.1f} estimates of one column at {single:.1f} s each")
    print(f"Significant: {', '.join(table['question'][table['p_adjusted'] < 0.05])}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        x.assign(y=y).to_csv(Path(name, "table.csv"), index=False)
        shared = ["data.path=table.csv", "data.y=y", *overrides]
        one, many = (train(Path(name), [*shared, key]) for key in ("data.x=c1", "question=screen"))
    print(f"Command line: {many}, or {many.cpu / one.cpu:.1f} estimates of one column at {one.cpu:.0f} CPU s each")


def devices(overrides: list[str]) -> None:
    """On the clock, from the line that says what was read to the one that says where the results are."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(10_000, 25))).add_prefix("c")
    y = x["c0"] + x["c1"] ** 2 + 1.5 * np.sin(3 * x["c2"]) + 0.5 * rng.normal(size=len(x))
    jobs = {
        "A screen of 25 columns": ["question=screen", "data=file", "data.path=table.csv", "data.y=y"],
        "Images against labels": ["data=file", "data.path=images.npz", "data.x=x", "data.y=y"],
    }
    images, labels = mine.tasks.get("image-strokes").sample(10_000, 0)
    with tempfile.TemporaryDirectory() as name:
        x.assign(y=y).to_csv(Path(name, "table.csv"), index=False)
        np.savez(Path(name, "images.npz"), x=images.repeat(2, -1).repeat(2, -2), y=labels)
        for title, job in jobs.items():
            (one, first), (two, second) = (_timed(name, [*job, f"devices={count}", *overrides]) for count in (1, 2))
            print(f"{title}: {one:.1f} s on one device and {two:.1f} s on two, {one / two:.2f}×\n{first}{second}")


def _timed(folder: str, overrides: list[str]) -> tuple[float, str]:
    """The seconds, and the answer's first line of numbers."""
    command = [sys.executable, str(TRAIN), "accelerator=cpu", "progress=false", *overrides]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MINE_OFFLINE": "1"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    if process.returncode:
        sys.exit(process.returncode)
    patterns = (r"Read \d", "^Results:", r"^(Mutual information|c\d+ )")
    start, end, answer = (next(item for item in lines if re.search(pattern, item[1])) for pattern in patterns)
    return end[0] - start[0], answer[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["large", "growth", "screen", "devices"])
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    if arguments.case == "screen":
        screen(arguments.overrides)
    elif arguments.case == "devices":
        devices(arguments.overrides)
    else:
        for rows in [2_000_000] if arguments.case == "large" else [100_000, 1_000_000]:
            embeddings(rows, arguments.overrides)


if __name__ == "__main__":
    main()
