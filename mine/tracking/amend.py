"""What is known of a run only after it has ended: its adjusted p-value, or that its sweep was cut short."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mine.tracking.record import Record, last_status, recorded_under
from mine.tracking.store import is_offline, tracking_uri
from mine.tracking.uploader import uploader_for

SWEEP_ENDED_TAG = "mine.sweep_ended"  # of one job: the status of those that have no run


def amend(folder: Path, **fields: Any) -> None:
    """The run has already warned of a full disk or a dead store."""
    if (record := Record(folder.resolve())).size():
        with suppress(OSError):
            record.append(**fields)
        if not is_offline():
            uploader_for(tracking_uri()).flush(record.folder)


def end_sweep(folder: Path, size: int, status: str) -> None:
    """Only the command that waited for a sweep knows that no further job will start, and that a lost one is lost."""
    jobs = [record for record in map(Record, recorded_under(folder)) if (record.read()[0] or {}).get("sweep")]
    ended = [job for job in jobs if job.job_has_ended()]
    lost = [job for job in ended if last_status(job.read()[1])["status"] == "RUNNING"]
    for job in lost or ended[: len(jobs) < size]:
        amend(job.folder, tags={SWEEP_ENDED_TAG: status})
