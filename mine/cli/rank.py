"""One rank of a many-device job. The supervisor starts it as `python -m mine.cli.rank`."""

import os
from functools import partial
from typing import TYPE_CHECKING

from mine.cli import prepare_process
from mine.cli.exits import EXIT_UNEXPECTED, complain, explain
from mine.cluster.supervisor import read_job
from mine.errors import InputError
from mine.tracking.origin import Origin

if TYPE_CHECKING:
    from mine.cluster.heartbeat import Heartbeat

_PATIENCE_SECONDS = 60.0


def main() -> None:
    prepare_process()
    given = read_job()  # before the imports, which take a while: the job may end meanwhile

    from mine.cli.job import work
    from mine.cluster.devices import world_size
    from mine.cluster.heartbeat import Heartbeat
    from mine.cluster.meeting import meet
    from mine.config.compose import validate

    settings, origin, rank = validate(given["config"]), Origin(**given["origin"]), given["rank"]
    try:
        meet(given["meeting"], given["attempt"], rank, world_size(settings))
    except InputError as error:
        os._exit(explain(error))
    heartbeat = Heartbeat(rank)
    if rank == 0:
        heartbeat.end_all(work(given["config"], origin, rank, partial(_explain_on_rank_0, heartbeat, origin)))
    work(given["config"], origin, rank, partial(_explain_on_later_rank, heartbeat, rank))
    heartbeat.await_end()


def _explain_on_later_rank(heartbeat: "Heartbeat", rank: int, error: BaseException) -> int:
    from mine.cluster.ranks import FORESEEN

    if isinstance(error, FORESEEN):
        heartbeat.await_end(_PATIENCE_SECONDS)  # rank 0 has most likely met it too, and will say it once
    if not heartbeat.lost_a_rank():
        complain(f"On rank {rank}:")
        os._exit(explain(error))
    return EXIT_UNEXPECTED


def _explain_on_rank_0(heartbeat: "Heartbeat", origin: Origin, error: BaseException) -> int:
    if not heartbeat.lost_a_rank():
        return explain(error)
    complain(f"Another rank has died, so the job ended. {origin.resume_advice}")
    return EXIT_UNEXPECTED


if __name__ == "__main__":
    main()
