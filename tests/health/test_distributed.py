"""Two real gloo ranks, of which only the second meets a fault."""

import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def run_two_ranks(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.health.two_ranks", folder],
            cwd=Path(__file__).parents[2],
            env=os.environ | world | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=240) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def test_a_bad_step_on_one_rank_is_skipped_on_all(tmp_path):
    first, second = run_two_ranks(tmp_path)
    assert first == second
    assert all(math.isfinite(weight) for outcome in first.values() for weight in outcome["weights"])
    assert (first["healthy"]["warnings"], first["healthy"]["skipped_steps"]) == ([], 0)

    for name in ("bad batch", "no read-back"):
        assert first[name]["weights"] == pytest.approx(first["left out"]["weights"], abs=1e-6)
    for name in ("bad batch", "no read-back", "infinite loss", "nan gradient"):
        assert first[name]["skipped_steps"] == 1
    for name, source in {"bad batch": "the batch", "nan gradient": "`sqrt`", "fp16": "`add`"}.items():
        (warning,) = first[name]["warnings"]
        assert "rank 1" in warning["message"] and source in warning["message"], warning

    assert first["run"]["code"] == "non_finite"
    assert "rank 1" in first["run"]["message"] and "`log`" in first["run"]["message"]
    assert (tmp_path / "bad_batch_step9_rank1.pt").exists()
