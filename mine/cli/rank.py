"""One rank of a many-device job. The supervisor starts it as `python -m mine.cli.rank`."""

import os
from functools import partial
from typing import TYPE_CHECKING

from mine.cli import prepare_process
from mine.cli.exits import EXIT_UNEXPECTED, complain, explain
from mine.cluster.supervisor import read_job
from mine.errors import Interrupted

if TYPE_CHECKING:
    from mine.cluster.heartbeat import Heartbeat

_PATIENCE_SECONDS = 60.0


def main() -> None:
    prepare_process()
    given = read_job()  # before the imports, which take a while: the job may end meanwhile

    from mine.cli.work import JobOptions, answer, work
    from mine.cluster.devices import device_type, gpu_index, world_size
    from mine.cluster.heartbeat import Heartbeat
    from mine.cluster.ranks import FORESEEN
    from mine.config.compose import validate

    settings, options, rank = validate(given["config"]), JobOptions(**given["options"]), given["rank"]
    gpu = gpu_index(settings, rank) if device_type(settings) == "cuda" else None
    heartbeat = Heartbeat(given["meeting"], given["attempt"], rank, world_size(settings), gpu)
    if rank == 0:
        heartbeat.end_all(work(settings, options, partial(_explain_on_rank_0, heartbeat, options.resume_advice)))
    try:
        answer(settings, options, aloud=False)
    except (Exception, Interrupted) as error:
        if isinstance(error, FORESEEN):
            heartbeat.await_end(_PATIENCE_SECONDS)  # rank 0 has most likely met it too, and will say it once
        if not heartbeat.lost_a_rank():
            complain(f"On rank {rank}:")
            os._exit(explain(error))
    heartbeat.await_end()


def _explain_on_rank_0(heartbeat: "Heartbeat", resume_advice: str, error: BaseException) -> int:
    if not heartbeat.lost_a_rank():
        return explain(error)
    complain(f"Another rank has died, so the job ended. {resume_advice}")
    return EXIT_UNEXPECTED


if __name__ == "__main__":
    main()
