"""What a job tells of its run. It goes into a local record, which another process sends to MLflow."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from mine.tracking.commands import sync_command
from mine.tracking.labels import DESCRIPTION_TAG, as_description
from mine.tracking.provenance import provenance
from mine.tracking.record import FORMAT_VERSION, Record
from mine.tracking.redaction import Redactor, map_text
from mine.tracking.store import destination, is_offline, public_uri, tracking_uri, without_credentials
from mine.tracking.uploader import uploader_for

log = logging.getLogger(__name__)
_warned: set[Path] = set()  # the runs, with those nested under them, that have warned in this process


class Tracker:
    """One MLflow run, recorded in `folder`. Reopening the folder resumes the run.

    Logging never waits for MLflow, and neither a dead store nor a full disk raises: each is warned of once.
    Without `experiment`, MLflow's environment variables decide. Without `run_name`, the run gets `default_name`, or
    the folder's. It is nested under the run of the folder `parent`, or else under a run that all trackers with the
    same `sweep` id share, whichever process they are in. Messages may quote the columns in `names`, and the `params`.
    """

    def __init__(
        self,
        folder: str | Path,
        experiment: str | None,
        run_name: str | None,
        params: Mapping[str, Any],
        tags: Mapping[str, str] | None = None,
        parent: Path | None = None,
        sweep: str | None = None,
        *,
        default_name: str | None = None,
        datasets: Sequence[Mapping[str, str]] = (),
        names: Iterable[str] = (),
    ) -> None:
        self.folder = Path(folder).resolve()
        self._outermost = parent.resolve() if parent else self.folder
        self._closed = False
        quotable = list(names)
        map_text(quotable.append, params)
        self._redactor = Redactor(quotable)
        if not parent:
            _warned.discard(self.folder)
        self._record = Record(self.folder)
        header, events = self._record.read()
        self._earlier_steps = {(name, event["step"]) for event in events for name in event.get("metrics", ())}
        self._held = ExitStack()
        with suppress(OSError):  # the first write meets the same error, and warns
            self._record.path.parent.mkdir(parents=True, exist_ok=True)
            self._held.callback(self._record.hold(seconds=1).release)
        if header is None:
            self._append(
                format_version=FORMAT_VERSION,
                id=uuid.uuid4().hex,
                **destination(experiment),
                run_name=_scrubbed(run_name or default_name or self.folder.name),
                run_name_is_explicit=bool(run_name),
                datasets=datasets,
                params=_scrubbed(params),
                tags=_scrubbed({**provenance(), "output_dir": self.folder, **(tags or {})}),
                parent=os.path.relpath(self._outermost, self.folder) if parent else None,
                sweep=None if parent else sweep,
            )
        elif tags:  # a job may resume on another device
            self._append(tags=_scrubbed(tags))
        self._append(status="RUNNING", reason=None)
        self._uploader = None if is_offline() else uploader_for(tracking_uri())
        if self._uploader:
            self._uploader.watch(self.folder)

    @property
    def run_id(self) -> str | None:
        """MLflow's id for the run, after a bounded wait. None offline, or if the store has never answered."""
        if self._uploader is None:
            return None
        return self._uploader.wait(self.folder, lambda state: state.run_id is not None).run_id

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Steps that were logged before the run was resumed are not logged again."""
        step = int(step or 0)
        fresh = {name: float(value) for name, value in metrics.items() if (name, step) not in self._earlier_steps}
        if fresh:
            self._append(metrics=fresh, step=step)
        if self._uploader:
            self._warn_of_store(self._uploader.news(self.folder).error)

    def log_artifacts(self, paths: Iterable[str | Path]) -> None:
        """The files are read when they are sent, so they must stay where they are."""
        for path in paths:
            with suppress(OSError):  # a file that has gone, or a full disk
                path = self._redactor.file(Path(path).resolve(), self._record.path.parent)
                self._append(artifacts=[os.path.relpath(path, self.folder)])

    def log_model(self, columns: Mapping[str, Mapping[str, str]]) -> None:
        """The folder's critic, as a model that takes these columns: see `pyfunc.frame_columns`."""
        self._append(model=columns)

    def describe(self, text: str, tags: Mapping[str, str] | None = None) -> None:
        """Plain text for the run's description."""
        self._append(tags=_scrubbed({DESCRIPTION_TAG: as_description(self._redactor.text(text)), **(tags or {})}))

    def close(self, status: Literal["FINISHED", "FAILED", "KILLED"], reason: str | None = None) -> None:
        """End the run, and wait a bounded time for MLflow to hold all of it. Only the first call counts."""
        if self._closed:
            return
        self._closed = True
        self._append(status=status, reason=reason and self._redactor.text(_scrubbed(reason)))
        self._held.close()
        if self._uploader:
            self._warn_of_store(self._uploader.flush(self.folder))

    def _append(self, **fields: Any) -> None:
        try:
            self._record.append(**fields)
        except OSError as error:
            self._warn_once(f"The tracking record in {self.folder} cannot be written ({error}), so it will have gaps.")

    def _warn_of_store(self, error: str | None) -> None:
        if error and self._uploader and self._outermost not in _warned:
            self._warn_once(
                f"Cannot send this run to MLflow at {public_uri(self._uploader.uri)} ({error}). Nothing is lost. "
                f"Send it later with: {sync_command()} {shlex.quote(str(self._outermost))}"
            )

    def _warn_once(self, message: str) -> None:
        if self._outermost not in _warned:
            _warned.add(self._outermost)
            log.warning(message)


def _scrubbed(value: Any) -> Any:
    """`value` without the credentials of any URI in it."""
    return map_text(without_credentials, value)
