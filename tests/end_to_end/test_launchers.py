"""torchrun and a real SLURM. As root, after `apt-get install slurm-wlm munge iproute2`: `make test-slow`."""

import os
import re
import shutil
import socket
import sys

import pytest

from tests.end_to_end.processes import (
    CHECKOUT,
    DAWDLING,
    SMALL,
    TRAIN,
    Train,
    assert_grouped,
    mlflow_runs,
    numbers,
    result,
    statuses,
    wait_until,
)
from tests.end_to_end.sandbox import finish, sandbox

pytestmark = pytest.mark.slow

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={state}/munge.socket,cred_expire=10
StateSaveLocation={state}
SlurmdSpoolDir={state}/spool
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
SlurmctldLogFile={state}/slurmctld.log
SlurmdLogFile={state}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
# Room for a whole array: scancel cannot signal one of its jobs while another waits.
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=test Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("two_ranks")
    Train(cwd, *DAWDLING, "devices=2", "output_dir=out").ends_with(0)
    return numbers(cwd / "out")


@pytest.fixture
def slurm(tmp_path, tmp_path_factory):
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd"))):
        pytest.skip("needs slurm-wlm and munge")
    state = tmp_path_factory.mktemp("slurm")
    (state / "slurm.conf").write_text(SLURM_CONF.format(host=socket.gethostname().split(".")[0], state=state))
    (state / "munge.key").write_bytes(os.urandom(128))
    (state / "munge.key").chmod(0o600)
    munge_files = " ".join(f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "log", "pid", "seed"))
    daemons = [f"munged --force --socket={state}/munge.socket {munge_files}", "slurmctld -c", "slurmd"]
    (tmp_path / "train.py").symlink_to(TRAIN)
    (tmp_path / "dawdle").touch()
    with sandbox(tmp_path, {"SLURM_CONF": str(state / "slurm.conf"), "PYTHON": sys.executable}, daemons) as box:
        wait_until(lambda: box.run("sinfo", "--noheader", "--format=%t", code=None).strip() == "idle")
        yield box


def sbatch(slurm, *arguments, tasks):
    options = ["--parsable", f"--ntasks-per-node={tasks}", "--cpus-per-task=1"]
    return slurm.run("sbatch", *options, CHECKOUT / "scripts" / "train.sbatch", *arguments).strip()


def warn(slurm, job, folder):
    """Send the signal that precedes the time limit, in the middle of training."""
    wait_until((folder / "checkpoints").exists)
    slurm.run("scancel", "--signal=USR2", job)
    wait_until(lambda: "KILLED" in statuses(folder))
    (slurm.cwd / "dawdle").unlink()


def await_end(slurm, job):
    ended = r"JobState=(COMPLETED|FAILED|CANCELLED).*Restarts=(\d+).* ExitCode=(\d+)"
    show = ["scontrol", "--oneliner", "show", "job", job]
    return wait_until(lambda: re.search(ended, slurm.run(*show)), interval=1).groups()


def test_torchrun_on_two_nodes_makes_one_run_in_one_folder(tmp_path, two_ranks):
    with sandbox(tmp_path) as box:
        nodes = [
            box.start(*TORCHRUN, "--nnodes=2", f"--node-rank={node}", TRAIN, *DAWDLING, "num_nodes=2")
            for node in (0, 1)
        ]
        outputs = [finish(node) for node in nodes]
    assert ["Results:" in output for output in outputs] == [True, False]
    (folder,) = (tmp_path / "outputs").iterdir()
    assert numbers(folder) == two_ranks
    assert [run.info.status for run in mlflow_runs(tmp_path)] == ["FINISHED"]


def test_torchrun_runs_a_sweep_and_refuses_a_wrong_world_size(tmp_path):
    with sandbox(tmp_path, {"MINE_OFFLINE": "1"}) as box:
        sweep = ["--multirun", "devices=1,2", "seed=0,1", "output_dir=out"]
        output = box.run(*TORCHRUN, "--nproc-per-node=2", TRAIN, *SMALL, *sweep, code=1)  # torchrun's own code
    assert "torchrun started a world size of 2" in output
    assert [result(tmp_path / "out" / job)["world_size"] for job in "23"] == [2, 2]


def test_two_tasks_requeue_themselves_on_slurms_warning(slurm, two_ranks):
    job = sbatch(slurm, *DAWDLING, tasks=2)
    (folder,) = wait_until(lambda: list(slurm.cwd.glob(f"outputs/slurm-{job}-*")))
    warn(slurm, job, folder)

    assert await_end(slurm, job) == ("COMPLETED", "1", "0"), (slurm.cwd / f"slurm-{job}.out").read_text()
    assert list((slurm.cwd / "outputs").iterdir()) == [folder]
    assert statuses(folder) == ["RUNNING", "KILLED", "RUNNING", "FINISHED"]
    assert (result(folder)["world_size"], numbers(folder)) == (2, two_ranks)
    assert [run.info.status for run in mlflow_runs(slurm.cwd)] == ["FINISHED"]


def test_a_cancelled_job_saves_and_stays_cancelled_and_bad_input_fails(slurm):
    job = sbatch(slurm, *DAWDLING, "output_dir=out", tasks=1)
    wait_until((slurm.cwd / "out" / "checkpoints").exists)
    slurm.run("scancel", job)
    assert await_end(slurm, job)[:2] == ("CANCELLED", "0")
    assert statuses(slurm.cwd / "out") == ["RUNNING", "KILLED"]

    assert await_end(slurm, sbatch(slurm, *SMALL, "devices=2", tasks=1)) == ("FAILED", "0", "2")


def test_the_launcher_submits_an_array_whose_jobs_requeue(slurm, two_ranks):
    launcher = ["--multirun", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1"]
    jobs = ["devices=2", "seed=0,oops,1", "output_dir=out"]
    sweep = slurm.start(sys.executable, "train.py", *DAWDLING, *launcher, *jobs)
    warn(slurm, "1_0", slurm.cwd / "out" / "0")

    assert re.search("seed=oops +bad input", finish(sweep, code=2))
    assert statuses(slurm.cwd / "out" / "0") == ["RUNNING", "KILLED", "RUNNING", "FINISHED"]
    assert numbers(slurm.cwd / "out" / "0") == two_ranks
    assert_grouped(slurm.cwd, [slurm.cwd / "out" / job for job in "02"])


def test_slurms_reason_for_refusing_a_sweep_is_told(slurm):
    sweep = ["--multirun", "hydra/launcher=slurm", "hydra.launcher.partition=nowhere", "seed=0,1"]
    output = slurm.run(sys.executable, "train.py", *SMALL, *sweep, code=2)
    assert re.search("Nothing was submitted.*\n.*invalid partition specified: nowhere", output)


def test_a_sweeps_failed_job_is_failed_in_slurm_and_still_in_the_table(slurm):
    launcher = ["--multirun", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1"]
    output = slurm.run(sys.executable, "train.py", *SMALL, *launcher, "devices=2", "seed=0,oops", code=2)

    assert re.search(r"seed=0 +\d\.\d+ nats.*\n.*seed=oops +bad input \(exit code 2\)", output)
    assert [await_end(slurm, job) for job in ("1_0", "1_1")] == [("COMPLETED", "0", "0"), ("FAILED", "0", "2")]
