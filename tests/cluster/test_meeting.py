"""Two real gloo ranks, which meet at a file and talk on loopback."""

import ctypes
import logging
import multiprocessing
import os
import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from mine.cluster import devices, meeting
from mine.errors import InputError
from tests.end_to_end.processes import TIMEOUT

CLONE_NEWNET = 0x40000000


def outcomes(folder, work, ranks=(0, 1), before=None, seconds=TIMEOUT):
    """What `work(rank)` returns after the meeting, or the error, for each rank of two that is started."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        futures = [pool.submit(be_a_rank, folder, rank, ranks, work, before, seconds) for rank in ranks]
        return [future.exception(TIMEOUT) or future.result() for future in futures]


def be_a_rank(folder, rank, started, work, before, seconds):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting._TIME_TO_MEET = timedelta(seconds=seconds)
    if before:
        before(rank)
    wait_for_all(folder / "start", rank, started)
    try:
        meeting.meet((folder / "store").as_uri(), "job", rank, 2)
        return work(rank)
    finally:
        wait_for_all(folder / "end", rank, started)


def wait_for_all(folder, rank, started):
    folder.mkdir(exist_ok=True)
    (folder / str(rank)).touch()
    deadline = time.monotonic() + TIMEOUT
    while len(list(folder.iterdir())) < len(started) and time.monotonic() < deadline:
        time.sleep(0.01)


def test_a_rank_that_nobody_joins_gives_up_and_names_the_fix(tmp_path):
    (error,) = outcomes(tmp_path, int, ranks=[0], seconds=1)
    assert isinstance(error, InputError) and "GLOO_SOCKET_IFNAME" in str(error)


def enter_a_private_network(_):
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def test_so_do_nodes_that_each_listen_on_their_loopback(tmp_path):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root and iproute2")
    for error in outcomes(tmp_path, int, before=enter_a_private_network, seconds=1):
        assert isinstance(error, InputError) and "GLOO_SOCKET_IFNAME" in str(error)


def keep_the_other_waiting(rank):
    time.sleep(3 * rank)
    dist.barrier()
    return dist.get_backend()


def test_ranks_that_have_met_wait_longer_than_they_had_to_meet(tmp_path):
    assert outcomes(tmp_path, keep_the_other_waiting, seconds=2) == ["gloo", "gloo"]


def have_six_cores(is_bound, variable, rank):
    os.sched_getaffinity = lambda _: set(range(6 * rank * is_bound, 6 * rank * is_bound + 6))
    os.environ.pop("OMP_NUM_THREADS", None)
    os.environ.update(variable)
    torch.set_num_threads(6)


def count_threads(_):
    return torch.get_num_threads()


@pytest.mark.parametrize(
    ("is_bound", "variable", "threads"), [(False, {}, 3), (True, {}, 6), (False, {"OMP_NUM_THREADS": "6"}, 6)]
)
def test_cores_are_divided_unless_a_launcher_or_the_user_has_done_so(tmp_path, is_bound, variable, threads):
    assert outcomes(tmp_path, count_threads, before=partial(have_six_cores, is_bound, variable)) == [threads] * 2


def choose_device(accelerator, second_node, rank):
    gpus, fault = second_node if rank else (1, None)
    torch.cuda.device_count, torch.cuda.set_device = lambda: gpus, mock.Mock()
    devices._gpu_fault, devices._has_gpu_that_torch_lacks = mock.Mock(return_value=fault), lambda: False
    settings = SimpleNamespace(accelerator=accelerator, devices=1, num_nodes=2)
    with mock.patch.object(logging.Logger, "warning") as warning:
        devices.check_device(settings)
    return str(devices.local_device(settings)), "".join(call.args[0] for call in warning.call_args_list)


def test_nodes_with_good_gpus_use_them(tmp_path):
    assert outcomes(tmp_path, partial(choose_device, "auto", (1, None))) == [("cuda:0", "")] * 2


@pytest.mark.parametrize("second_node", [(1, "The driver is too old"), (0, None)])
def test_if_one_node_has_no_usable_gpu_all_take_the_cpu_or_all_refuse(tmp_path_factory, second_node):
    auto, gpu = (
        outcomes(tmp_path_factory.mktemp("ranks"), partial(choose_device, accelerator, second_node))
        for accelerator in ("auto", "gpu")
    )
    assert auto[0][0] == "cpu" and "rank 1" in auto[0][1] and auto[1] == ("cpu", "")
    assert all(isinstance(error, InputError) and "rank 1" in str(error) for error in gpu)
