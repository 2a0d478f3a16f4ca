"""Two real gloo ranks, of which only the second meets a fault."""

import math

import pytest

from tests.ranks import run_two_ranks


def test_a_bad_step_on_one_rank_is_skipped_on_all(tmp_path):
    first, second = run_two_ranks("tests.health.two_ranks", tmp_path)
    assert first == second
    assert all(math.isfinite(weight) for outcome in first.values() for weight in outcome["weights"])
    assert (first["healthy"]["warnings"], first["healthy"]["skipped_steps"]) == ([], 0)

    for name in ("bad batch", "no read-back"):
        assert first[name]["weights"] == pytest.approx(first["left out"]["weights"], abs=1e-6)
    for name in ("bad batch", "no read-back", "infinite loss", "nan gradient", "plain loop"):
        assert first[name]["skipped_steps"] == 1
    sources = {"bad batch": "the batch", "plain loop": "the batch", "nan gradient": "`sqrt`", "fp16": "`add`"}
    for name, source in sources.items():
        (warning,) = first[name]["warnings"]
        assert "rank 1" in warning["message"] and source in warning["message"], warning

    assert first["run"]["code"] == "non_finite"
    assert "rank 1" in first["run"]["message"] and "`log`" in first["run"]["message"]
    assert (tmp_path / "bad_batch_step9_rank1.pt").exists()
