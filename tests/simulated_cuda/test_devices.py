"""Runs tests/devices on the simulated device, in one process. A failure shows that process's report, test by test."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import simulated_cuda

PYTEST_WITHOUT_EXTRAS = """
import sys, pytest
sys.modules.update(mlflow=None, openpyxl=None)  # importing them now fails, as on a bare GPU node
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.parametrize("marks", ["gpu and not slow", pytest.param("gpu and slow", marks=pytest.mark.slow)])
def test_the_gpu_tests_pass_on_the_simulated_device_without_mlflow_or_openpyxl(marks, tmp_path):
    if reason := simulated_cuda.why_unavailable():
        pytest.skip(reason)
    options = ["-m", marks, "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    run = subprocess.run(
        [sys.executable, "-m", "tests.simulated_cuda", "-c", PYTEST_WITHOUT_EXTRAS, *options],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "SIMULATED_GPUS": "2", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    if run.returncode or not re.search(r"\d+ passed", run.stdout):
        again = "SIMULATED_GPUS=2 python -m tests.simulated_cuda -m pytest -m gpu -k NAME"
        pytest.fail(f"{run.stdout}{run.stderr}\nTo run one again: {again}", pytrace=False)
