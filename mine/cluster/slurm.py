"""What a job needs to know about SLURM, and the one thing that it asks of it."""

import os
import signal
import subprocess

from submitit.slurm.slurm import SlurmJobEnvironment, _parse_node_list

_MOST_RESTARTS = 50  # a time limit shorter than the warning's lead would otherwise requeue for ever


def job_id() -> str | None:
    """The id that survives a requeue: `123`, or `123_4` in an array. None outside SLURM."""
    return SlurmJobEnvironment().job_id if "SLURM_JOB_ID" in os.environ else None


def is_task() -> bool:
    """Whether srun started this process. A batch script and an interactive shell have a task's variables too."""
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    in_shell = "SLURM_PTY_PORT" in os.environ
    return {"SLURM_PROCID", "SLURM_NTASKS"} <= os.environ.keys() and not in_batch_script and not in_shell


def meeting_point() -> dict[str, str]:
    """Where the tasks of this step find rank 0, unless MASTER_ADDR and MASTER_PORT already say."""
    nodes = _parse_node_list(os.environ.get("SLURM_STEP_NODELIST", "localhost"))  # maybe fewer than the job's
    step = int(os.environ.get("SLURM_JOB_ID", 0)) * 101 + int(os.environ.get("SLURM_STEP_ID", 0))
    return {
        "MASTER_ADDR": os.environ.get("MASTER_ADDR") or ("127.0.0.1" if len(nodes) == 1 else nodes[0]),
        "MASTER_PORT": os.environ.get("MASTER_PORT") or str(15_000 + step % 15_000),  # below the ephemeral ports
    }


def requeue_after(received: signal.Signals | None) -> str | None:
    """Requeue the job if the signal was SLURM's warning, and say how that went. `scancel` sends SIGTERM."""
    job = job_id()
    if job is None or received not in (signal.SIGUSR1, signal.SIGUSR2):
        return None
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= _MOST_RESTARTS:
        return f"SLURM job {job} has restarted {_MOST_RESTARTS} times, so it is not requeued. Give it more time."
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=60, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError) as error:
        return f"Could not requeue SLURM job {job}: {error}"
    return f"Requeued SLURM job {job}, which resumes by itself."
