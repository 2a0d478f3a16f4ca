"""What a job needs to know about SLURM, and the one thing that it asks of it."""

import os
import re
import signal
import subprocess

_MOST_RESTARTS = 50  # a time limit shorter than the warning's lead would otherwise requeue for ever


def job_id() -> str | None:
    """The id that survives a requeue: `123`, or `123_4` in an array. None outside SLURM."""
    if "SLURM_JOB_ID" in os.environ and "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def is_task() -> bool:
    """Whether srun started this process. A batch script and an interactive shell have a task's variables too."""
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    in_shell = "SLURM_PTY_PORT" in os.environ
    return {"SLURM_PROCID", "SLURM_NTASKS"} <= os.environ.keys() and not in_batch_script and not in_shell


def gives_gpus_by_task(tasks: int) -> bool:
    """Whether each of this node's `tasks` can have a GPU to itself, as under `--gpus-per-task`, where it sees one."""
    has_enough = "SLURM_GPUS_PER_TASK" in os.environ or int(os.environ.get("SLURM_GPUS_ON_NODE", tasks)) >= tasks
    return is_task() and has_enough and "RANK" not in os.environ  # torchrun's ranks share their task's


def meeting_point() -> dict[str, str]:
    """Where the tasks of this step find rank 0, unless MASTER_ADDR and MASTER_PORT already say."""
    nodes = os.environ.get("SLURM_STEP_NODELIST", "localhost")  # maybe fewer than the job's
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]  # gpu[09-10,12],big3 starts with gpu09
    step = int(os.environ.get("SLURM_JOB_ID", 0)) * 101 + int(os.environ.get("SLURM_STEP_ID", 0))
    return {
        "MASTER_ADDR": os.environ.get("MASTER_ADDR") or ("127.0.0.1" if first == nodes else first),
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
