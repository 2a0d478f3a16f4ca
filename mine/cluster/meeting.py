"""How the ranks of a job find each other, and divide a node's cores.

They talk over gloo, which works where a site isolates each task's GPU. Only DDP's gradients go over NCCL.
"""

import os
import socket
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from threadpoolctl import threadpool_limits

from mine.cluster.ranks import Ranks
from mine.errors import InputError

_TIME_TO_MEET = timedelta(minutes=5)  # imports from a busy shared disk can hold one node up for minutes
_LONGEST_WAIT = timedelta(hours=12)  # between two fits, the other ranks wait while rank 0 scores


def meet(url: str, job: str, rank: int, size: int) -> None:
    """Sets up the default process group with the other ranks that come to `url` for this `job`."""
    try:
        store, _, _ = next(dist.rendezvous(url, rank, size, timeout=_TIME_TO_MEET))
        store.set_timeout(_TIME_TO_MEET)  # a group's timeout does not reach a store that it did not make
        Ranks.store = dist.PrefixStore(job, store)  # torchrun's store outlives a sweep's jobs and its own restarts
        dist.init_process_group("gloo", store=Ranks.store, rank=rank, world_size=size, timeout=_TIME_TO_MEET)
        _divide_cores(Ranks(rank, size))
    except RuntimeError as error:
        raise InputError(
            f"Rank {rank} on {socket.gethostname()} could not reach the others of its {size} ranks. Set "
            "GLOO_SOCKET_IFNAME to the network interface that links the nodes (`ip address` lists them), and check "
            f"that every node has started and can reach MASTER_ADDR. torch says: {str(error).splitlines()[0]}"
        ) from None
    assert dist.group.WORLD is not None
    dist.group.WORLD.set_timeout(_LONGEST_WAIT)


def _divide_cores(ranks: Ranks) -> None:
    """Or each rank would start a thread for every core. Cores that a launcher bound to one rank stay its own."""
    host, cores = socket.gethostname(), os.sched_getaffinity(0) if sys.platform == "linux" else {0}
    sharing = sum(name == host and bool(theirs & cores) for name, theirs in ranks.gather(lambda: (host, cores)))
    if "OMP_NUM_THREADS" not in os.environ:
        threads = max(1, torch.get_num_threads() // sharing)
        torch.set_num_threads(threads)
        threadpool_limits(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for libraries that load later
