"""A simulated `cuda` device for torch's CPU build. docs/gpu.md says what it shows, and what it does not.

Its tensors have the device cuda:N in C++ too, so the CUDA branches of mine, of Lightning and of autocast all run.
It changes torch for good, so it needs a process of its own:

    python -m tests.simulated_cuda train.py preset=fast
    python -m tests.simulated_cuda -m pytest -m gpu
    SIMULATED_GPUS=2 python -m tests.simulated_cuda -c "import torch; print(torch.ones(2, device='cuda:1'))"
"""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata, util
from pathlib import Path

from tests.simulated_cuda.counts import COUNTS, Counts, counting

__all__ = ["COUNTS", "Counts", "counting", "install", "is_installed", "why_unavailable"]

TORCH = "2.13.0"  # the device leans on this release's internals


def why_unavailable():
    libraries = Path(util.find_spec("torch").origin).with_name("lib")
    if sys.platform != "linux" or not shutil.which("gcc"):
        return "The simulated CUDA device needs Linux and gcc."
    if metadata.version("torch").split("+")[0] != TORCH or any(libraries.glob("libc10_*.so")):
        return f"The simulated CUDA device needs the CPU build of torch {TORCH}."
    return None


def is_installed():
    return f"{__name__}.backend" in sys.modules


def install(gpus=1):
    """Gives this process `gpus` simulated GPUs. Call it before torch is imported."""
    if reason := why_unavailable():
        raise RuntimeError(reason)
    if "torch" in sys.modules:
        raise RuntimeError("Install the simulated CUDA device before torch is imported.")
    with tempfile.TemporaryDirectory() as folder:
        shim = Path(folder, "shim.so")
        subprocess.run(["gcc", "-shared", "-fPIC", Path(__file__).with_name("shim.c"), "-o", shim], check=True)
        ctypes.CDLL(str(shim), ctypes.RTLD_GLOBAL)

    from tests.simulated_cuda import backend

    backend.register(gpus)
