"""Which of a job's ranks this process answers for: all of them, or the one that torchrun or srun gave it."""

import os
from dataclasses import dataclass

from mine.cluster import slurm
from mine.errors import InputError


@dataclass(frozen=True)
class Launch:
    """One of the processes that a launcher started."""

    launcher: str
    rank: int
    local_rank: int
    size: int


def detect_launch() -> Launch | None:
    env = os.environ
    if {"RANK", "WORLD_SIZE"} <= env.keys():  # first, because srun may have started torchrun
        return Launch("torchrun", int(env["RANK"]), int(env.get("LOCAL_RANK", env["RANK"])), int(env["WORLD_SIZE"]))
    if slurm.is_task():
        rank = int(env["SLURM_PROCID"])
        return Launch("srun", rank, int(env.get("SLURM_LOCALID", rank)), int(env["SLURM_NTASKS"]))
    return None


def own_ranks(devices: int, num_nodes: int) -> list[int]:
    """The ranks to run here, once it is clear that the processes started are those that the config describes."""
    launch = detect_launch()
    config = f"devices={devices} and num_nodes={num_nodes}"
    if launch is None:
        if num_nodes > 1:
            raise InputError(
                f"num_nodes={num_nodes} needs a launcher. Start {devices} process(es) on each node with srun or "
                "torchrun (see scripts/train.sbatch), or set num_nodes=1."
            )
        return list(range(devices))
    if launch.size != devices * num_nodes:
        raise InputError(
            f"{launch.launcher} started a world size of {launch.size}, but {config} make {devices * num_nodes}. "
            "Start one process for each device, or change devices (a node's count) and num_nodes."
        )
    if launch.local_rank != launch.rank % devices:
        raise InputError(
            f"{launch.launcher} made rank {launch.rank} number {launch.local_rank} on its node, which does not fit "
            f"{config}. Give each node {devices} consecutive rank(s)."
        )
    return [launch.rank]
