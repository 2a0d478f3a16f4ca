"""Commands to show the user, spelled so that they work in the shell that started this process."""

import shlex
import shutil
import sys
from pathlib import Path

from mine.tracking.provenance import CHECKOUT
from mine.tracking.store import is_server, public_uri, tracking_uri


def dashboard_command() -> str:
    """How to see the runs: a command, or the address of the tracking server if there is one."""
    if is_server(uri := tracking_uri()):
        return public_uri(uri)
    if Path.cwd() == CHECKOUT and Path(sys.prefix) == CHECKOUT / ".venv":
        return "make dashboard"
    return _script("dashboard")


def sync_command() -> str:
    return _script("sync")


def _script(name: str) -> str:
    if shutil.which(f"mine-{name}"):
        return f"mine-{name}"
    return shlex.join([sys.executable, "-m", f"mine.tracking.{name}"])
