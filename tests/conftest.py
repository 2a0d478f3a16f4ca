import os
from pathlib import Path

# Set before torch and MLflow load, here and in the processes that tests start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("MLFLOW_EXPERIMENT_NAME", None)
os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
os.environ.pop("MLFLOW_RUN_ID", None)

import pytest
import torch
from hypothesis import settings

from tests import simulated_cuda

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

DEVICES = Path(__file__).parent / "devices"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA, or: python -m tests.simulated_cuda -m pytest -m gpu")
    if item.get_closest_marker("simulated") and not simulated_cuda.is_installed():
        pytest.skip("needs the simulated CUDA device")


def pytest_itemcollected(item):
    if item.path.is_relative_to(DEVICES):
        item.add_marker("gpu")


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports no other test, since some need packages that a GPU node may lack."""
    wants_gpu = config.option.markexpr.split(" and ")[0] == "gpu"
    return (wants_gpu and not collection_path.is_relative_to(DEVICES)) or None
