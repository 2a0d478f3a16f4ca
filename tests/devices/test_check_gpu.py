import pytest

from scripts import check_gpu
from tests import simulated_cuda


def test_the_check_prints_each_precision_beside_the_cpu_and_owns_up_to_a_failed_test(monkeypatch, capsys):
    monkeypatch.setattr(check_gpu, "passes_tests", lambda selection: False)  # this is one of them
    with pytest.raises(SystemExit, match="1"):
        check_gpu.main(["--tasks=1v1-normal-0.75", "--rows=400", "preset=fast", "training.max_steps=2"])
    output = capsys.readouterr().out
    rows = [line.split()[-7:] for line in output.partition("speed-up")[2].splitlines()[2:6]]
    assert [row[0] for row in rows] == ["fp32", "fp32", "bf16", "fp16"]
    assert [float(row[2]) for row in rows] == pytest.approx([0.413] * 4, abs=0.1)
    assert "FAILED" in output
    assert ("not a GPU" in output) == simulated_cuda.is_installed()
