"""The Lightning logger of a run. It writes a local record, which another process mirrors to MLflow."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger

from mine.reporting.commands import dashboard_command, sync_command
from mine.reporting.courier import courier_for
from mine.reporting.provenance import provenance
from mine.reporting.record import FORMAT_VERSION, Record
from mine.reporting.store import is_offline, public_uri, tracking_uri, without_credentials

__all__ = ["Tracker", "dashboard_command"]

log = logging.getLogger(__name__)


class Tracker(Logger):
    """One MLflow run, recorded in `folder`. Reopening the folder resumes the run.

    Logging never waits for MLflow, and neither a dead store nor a full disk raises: each is warned of once.
    `run_name` defaults to the folder's name. The run is nested under `parent`, or else under a run that all
    trackers with the same `sweep` id share, whichever process they are in. Make one on rank 0 only.
    """

    def __init__(
        self,
        folder: str | Path,
        experiment: str,
        run_name: str | None,
        params: Mapping[str, Any],
        tags: Mapping[str, str] | None = None,
        parent: "Tracker | None" = None,
        sweep: str | None = None,
    ) -> None:
        super().__init__()
        self.folder = Path(folder).resolve()
        self._experiment_name = experiment
        self._outermost: Tracker = parent._outermost if parent else self
        self._warned = self._closed = False
        self._record = Record(self.folder)
        header, events = self._record.read()
        self._earlier_steps = {(name, event["step"]) for event in events for name in event.get("metrics", ())}
        self._held = ExitStack()
        with suppress(OSError):  # the first write meets the same error, and warns
            self._record.path.parent.mkdir(parents=True, exist_ok=True)
            self._held.callback(self._record.hold(seconds=1).release)
        self._record_id = header["id"] if header else uuid.uuid4().hex
        if header is None:
            self._append(
                format_version=FORMAT_VERSION,
                id=self._record_id,
                experiment=experiment,
                run_name=run_name or self.folder.name,
                params=_scrubbed(params),
                tags=_scrubbed({**provenance(), "output_dir": self.folder, **(tags or {})}),
                parent=os.path.relpath(parent.folder, self.folder) if parent else None,
                sweep=None if parent else sweep,
            )
        elif tags:  # a job may resume on another device
            self._append(tags=_scrubbed(tags))
        self._append(status="RUNNING", reason=None)
        self._courier = None if is_offline() else courier_for(tracking_uri())
        if self._courier:
            self._courier.watch(self.folder)

    @property
    def name(self) -> str:
        return self._experiment_name

    @property
    def version(self) -> str:
        return self._record_id

    @property
    def run_id(self) -> str | None:
        """MLflow's id for the run, after a bounded wait. None offline, or if the store has never answered."""
        if self._courier is None:
            return None
        return self._courier.wait(self.folder, lambda delivery: delivery.run_id is not None).run_id

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """A run's params are those given to the constructor, because MLflow lets none of them change."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Steps that were logged before the run was resumed are not logged again."""
        step = int(step or 0)
        fresh = {name: float(value) for name, value in metrics.items() if (name, step) not in self._earlier_steps}
        if fresh:
            self._append(metrics=fresh, step=step)
        if self._courier:
            self._warn_of_store(self._courier.news(self.folder).error)

    def log_artifacts(self, paths: Iterable[str | Path]) -> None:
        """The files are read when they are sent, so they must stay where they are."""
        self._append(artifacts=[os.path.relpath(Path(path).resolve(), self.folder) for path in paths])

    def close(self, status: Literal["FINISHED", "FAILED", "KILLED"], reason: str | None = None) -> None:
        """End the run, and wait a bounded time for MLflow to hold all of it. Only the first call counts."""
        if self._closed:
            return
        self._closed = True
        self._append(status=status, reason=_scrubbed(reason))
        self._held.close()
        if self._courier:
            size = self._record.size()
            delivery = self._courier.wait(self.folder, lambda delivery: delivery.size >= size)
            if delivery.size < size:
                self._warn_of_store(delivery.error)

    def _append(self, **fields: Any) -> None:
        try:
            self._record.append(**fields)
        except OSError as error:
            self._warn_once(f"The tracking record in {self.folder} cannot be written ({error}), so it will have gaps.")

    def _warn_of_store(self, error: str | None) -> None:
        if error and self._courier and not self._outermost._warned:
            self._warn_once(
                f"Cannot send this run to MLflow at {public_uri(self._courier.uri)} ({error}). Nothing is lost. "
                f"Send it later with: {sync_command()} {shlex.quote(str(self._outermost.folder))}"
            )

    def _warn_once(self, message: str) -> None:
        if not self._outermost._warned:
            self._outermost._warned = True
            log.warning(message)


def _scrubbed(value: Any) -> Any:
    """`value` without the credentials of any URI in it."""
    if isinstance(value, Mapping):
        return {name: _scrubbed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value
