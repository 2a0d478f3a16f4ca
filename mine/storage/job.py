"""job.json: which job an output folder belongs to."""

from mine.storage.versions import Format, Plain, Stored


class Job(Stored):
    finished: bool
    data: str  # a fingerprint
    config: Plain  # the keys that decide the number
    is_older: bool = False  # whether an earlier release wrote it, whose keys were others


def _from_version_1(job: Plain) -> Plain:
    """At first there was no choice of estimator."""
    estimator = {"name": "auto", "objects": []} | job["config"].get("estimator", {})
    return job | {"config": job["config"] | {"estimator": estimator}, "is_older": True}


# A release that adds or removes a key, or changes a default, adds a migration here.
FORMAT = Format([_from_version_1])
