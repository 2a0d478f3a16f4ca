"""Other people's estimators, installed apart on first use and without their pins.

torch-mist pins old releases of torch and NumPy but runs on current ones, and tigramite is under the GPL.
"""

import importlib
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from mine.errors import InputError

FOLDER = Path(sys.prefix) / "peers"
PACKAGES = {
    "torch_mist": ("torch-mist==0.2.17", "pyro-ppl==1.9.2", "pyro-api==0.1.2", "opt_einsum==3.4.0", "mpld3==0.5.12"),
    "tigramite": ("tigramite==5.2.10.1", "numba==0.68.1", "llvmlite==0.50.0"),
    "ennemi": ("ennemi==1.5.0",),
}


@cache
def peer(module: str) -> Any:
    package = module.partition(".")[0]
    if not (FOLDER / package).exists():
        print(f"Installing {package} into {FOLDER}", flush=True)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(FOLDER)]
        if subprocess.run([*command, *PACKAGES[package]], check=False).returncode:
            raise InputError(f"{package} could not be installed. See pip's message above.")
    sys.path.append(str(FOLDER))
    return importlib.import_module(module)
