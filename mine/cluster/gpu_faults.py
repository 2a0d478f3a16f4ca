"""Why torch cannot use a GPU that the machine has, and what to do about it. A fault is None if all is well."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version
_WHERE = "(pytorch.org/get-started has the command)"
_DEVICE_FILES = Path("/dev")


@contextmanager
def plain_cuda_variables() -> Iterator[None]:
    """Lightning sets two of CUDA's environment variables. They come back as they were.

    One has `torch.cuda.is_available` ask the driver, which says yes even where CUDA cannot start. Lightning then
    reads the GPU's random state and crashes, also in a run on the CPU. So that one is off meanwhile.
    """
    before = {name: os.environ.get(name) for name in ("CUDA_DEVICE_ORDER", "PYTORCH_NVML_BASED_CUDA_CHECK")}
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def install_fault() -> str | None:
    """A mismatch of torch's build with the driver or the GPU. Looking for one takes no GPU memory."""
    with plain_cuda_variables(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        is_available = torch.cuda.is_available()
    if is_available:
        return _age_fault()
    if torch.cuda.device_count():  # this asks the driver, which lists GPUs that CUDA cannot start on
        cause = _first_sentence(said[0].message) if said else "CUDA does not start"
        return f"{cause}. {_driver_advice()}"
    if not torch.backends.cuda.is_built() and _has_visible_gpu():
        return (
            f"torch {torch.__version__} is built without CUDA. Install its cu130 build for an NVIDIA driver of "
            f"{_OLDEST_DRIVERS['13']} or later, or else its cu126 build {_WHERE}."
        )
    return None


@cache  # so that all parts of a run get the same answer
def launch_fault(index: int) -> str | None:
    try:
        torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except RuntimeError as error:
        return (
            f"a first operation on cuda:{index} failed ({_first_sentence(error)}). `nvidia-smi` shows whether another "
            "process holds it. Free it, or choose another with CUDA_VISIBLE_DEVICES."
        )
    return None


def _age_fault() -> str | None:
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built_for:
        return None
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= min(built_for):
        return None
    return (
        f"the {torch.cuda.get_device_name()} has compute capability {major}.{minor}, and torch {torch.__version__} "
        f"needs {min(built_for) / 10} or more. Install its cu126 build, which has older GPUs {_WHERE}."
    )


def _driver_advice() -> str:
    oldest = _OLDEST_DRIVERS.get(str(torch.version.cuda).split(".")[0])
    need = f"an NVIDIA driver of {oldest} or later" if oldest else "a driver for its version of CUDA"
    return (
        f"torch {torch.__version__} needs {need}, and `nvidia-smi` shows yours. Update the driver, or install torch's "
        f"cu126 build, which needs {_OLDEST_DRIVERS['12']} or later {_WHERE}."
    )


def _has_visible_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # the last is SLURM's
    return not is_hidden and any(_DEVICE_FILES.glob("nvidia[0-9]*"))


def _first_sentence(error: object) -> str:
    return re.split(r"\.\s|\n", str(error), maxsplit=1)[0].rstrip(".")
