"""Two real gloo ranks. A test calls `run_two_ranks`, and the module that it names calls `be_a_rank`."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = ["0", "1"]


def run_two_ranks(module, folder):
    """What each rank's `work` returned."""
    world = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", module, folder],
            cwd=Path(__file__).parents[1],
            env=os.environ | world | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in RANKS
    ]
    try:
        assert [process.wait(400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in RANKS]


def be_a_rank(work):
    """Join the other rank, save what `work(rank)` returns, and end the process."""
    rank, folder, patience = os.environ["RANK"], Path(sys.argv[1]), timedelta(seconds=180)
    store = dist.FileStore(str(folder / "store"), 2)  # a file has no port to race for
    dist.init_process_group("gloo", timeout=patience, world_size=2, rank=int(rank), store=store)
    torch.save(work(int(rank)), folder / f"{rank}.pt")
    store.set(rank, "done")
    store.wait(RANKS, patience)  # a rank that left at once would look dead to one still reading
    # Without the interpreter's shutdown: a gloo thread that frees its last tensors during it aborts the process.
    os._exit(0)
