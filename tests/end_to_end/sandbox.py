"""A private network that has only loopback, for launchers whose servers would listen on every interface."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.end_to_end.processes import CHECKOUT, TIMEOUT


class Sandbox:
    def __init__(self, pid, cwd, env):
        self.cwd, self.env = cwd, env
        self.started = []
        self._enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def start(self, *command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [*self._enter, *map(str, command)]
        self.started.append(subprocess.Popen(command, cwd=self.cwd, env=self.env, text=True, **pipes))
        return self.started[-1]

    def run(self, *command, code=0):
        return finish(self.start(*command), code)


def finish(process, code=0):
    output, _ = process.communicate(timeout=TIMEOUT)
    assert code is None or process.returncode == code, f"exit code {process.returncode}\n{output}"
    return output


@contextmanager
def sandbox(cwd, env=None, daemons=()):
    """The daemons also get a process namespace of their own, so they and all that they start end with the block."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs root, util-linux and iproute2")
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(CHECKOUT), **(env or {})}
    # Without a second address, getaddrinfo takes the machine to have no IPv4 at all.
    script = ["set -e", "ip link set lo up", "ip address add 127.0.0.2/8 dev lo", *daemons, "echo ready", "read -r _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*unshare, "bash", "-c", "\n".join(script)], env=env, text=True, **pipes) as holder:
        assert holder.stdout.readline() == "ready\n"
        box = Sandbox(holder.pid, cwd, env)
        try:
            yield box
        finally:
            for process in box.started:
                process.kill()
