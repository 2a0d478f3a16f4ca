import os
import signal

import pytest

from mine.cluster import slurm
from mine.cluster.world import own_ranks
from mine.errors import InputError

SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}
TORCHRUN = {"WORLD_SIZE": "4", "RANK": "2", "LOCAL_RANK": "0"}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", variables := {})
    return variables


@pytest.mark.parametrize(
    ("variables", "num_nodes", "ranks"),
    [
        ({}, 1, [0, 1]),
        (SRUN, 2, [3]),
        (TORCHRUN, 2, [2]),
        (SRUN | {"SLURM_NTASKS": "2"} | TORCHRUN, 2, [2]),
        (SRUN | {"ENVIRONMENT": "BATCH"}, 2, [3]),
        ({"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}, 1, [0, 1]),
        (SRUN | {"SLURM_PTY_PORT": "4000"}, 1, [0, 1]),
    ],
    ids=["alone", "srun", "torchrun", "torchrun in srun", "srun in a batch script", "a batch script", "a shell"],
)
def test_which_ranks_a_process_runs(environment, variables, num_nodes, ranks):
    environment |= variables
    assert own_ranks(2, num_nodes) == ranks


@pytest.mark.parametrize(
    ("variables", "devices", "num_nodes", "message"),
    [
        (TORCHRUN, 1, 1, "torchrun started a world size of 4.*make 1"),
        (SRUN, 4, 2, "srun started a world size of 4.*make 8"),
        (SRUN, 4, 1, "rank 3 number 1 on its node"),
        ({}, 1, 2, "needs a launcher"),
    ],
)
def test_a_world_that_differs_from_the_config_is_refused(environment, variables, devices, num_nodes, message):
    environment |= variables
    with pytest.raises(InputError, match=message):
        own_ranks(devices, num_nodes)


def test_tasks_meet_on_the_first_node_of_their_step(environment):
    environment |= SRUN | {"SLURM_JOB_NODELIST": "gpu[07-10]", "SLURM_STEP_NODELIST": "gpu[09-10]"}
    first = slurm.meeting_point()
    assert first["MASTER_ADDR"] == "gpu09"
    environment["SLURM_STEP_ID"] = "1"
    assert slurm.meeting_point()["MASTER_PORT"] != first["MASTER_PORT"]
    environment |= {"MASTER_ADDR": "gpu09-ib", "MASTER_PORT": "20000"}
    assert slurm.meeting_point() == {"MASTER_ADDR": "gpu09-ib", "MASTER_PORT": "20000"}


@pytest.mark.parametrize(
    ("nodes", "address"),
    [
        ("gpu07", "127.0.0.1"),
        ("a1,b2", "a1"),
        ("gpu[009,011-012],big3", "gpu009"),
        ("big3,gpu[1,4]", "big3"),
        ("rack[2-3]-n[01-04]-ib", "rack2-n01-ib"),
    ],
)
def test_the_first_node_of_any_list(environment, nodes, address):
    environment |= SRUN | {"SLURM_STEP_NODELIST": nodes}
    assert slurm.meeting_point()["MASTER_ADDR"] == address


def test_a_job_of_an_array_is_named_by_the_array(environment):
    environment |= SRUN | {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    assert slurm.job_id() == "5_2"


def test_a_requeue_that_cannot_happen_says_so(environment, tmp_path):
    assert slurm.requeue_after(signal.SIGUSR2) is None
    environment |= SRUN | {"PATH": str(tmp_path)}
    assert "Could not requeue SLURM job 7" in slurm.requeue_after(signal.SIGUSR2)
    environment["SLURM_RESTART_COUNT"] = "50"
    assert "Give it more time" in slurm.requeue_after(signal.SIGUSR2)
