"""Tags that say which code made a run, and where."""

import getpass
import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGES = ("mine-mi", "lightning", "hydra-core", "mlflow", "numpy", "scipy", "scikit-learn", "pandas")
CHECKOUT = Path(__file__).parents[2]


@cache
def provenance() -> dict[str, str]:
    import torch  # slow, and the dashboard never needs it

    tags = {"version.python": platform.python_version(), "mlflow.source.name": Path(sys.argv[0]).name, **_git()}
    tags["version.torch"] = str(torch.__version__)  # with the build, such as +cu130, which metadata can leave out
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{package}"] = metadata.version(package)
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    if "SLURM_JOB_ID" in os.environ:
        tags["slurm_job_id"] = os.environ["SLURM_JOB_ID"]
    return tags


def _git() -> dict[str, str]:
    """The commit of this checkout, or the one that pip installed from. A plain wheel has none."""
    if (CHECKOUT / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
            lines = subprocess.check_output(command, cwd=CHECKOUT, stderr=subprocess.DEVNULL, timeout=3).splitlines()
            dirty = any(not line.startswith(b"#") for line in lines)
            return {"mlflow.source.git.commit": lines[0].split()[-1].decode(), "git_dirty": str(dirty).lower()}
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("mine-mi").read_text("direct_url.json") or "{}")
        return {"mlflow.source.git.commit": origin["vcs_info"]["commit_id"]}
    return {}
