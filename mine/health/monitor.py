"""The checks of one fit, and the order in which they run."""

from collections.abc import Iterable
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import nn

from mine.health import guard, quiet
from mine.health.audit import Audit
from mine.health.findings import Finding, Findings
from mine.health.guard import Guard, Reading
from mine.health.history import History
from mine.health.incident import Incidents
from mine.health.locate import clean
from mine.health.metrics import norm_metrics
from mine.health.state import StateWatch
from mine.health.trends import FAINT, Trend

LOOK_EVERY = 10  # steps between reads from a GPU, and between looks at the model's state
SHORTEST_FIT = 10  # steps; a fit of at least this many is judged at its end on what there is


class Monitor:
    """Made when training starts. Steps are measured by the guard, counted in `tally`, and acted on in `settle`."""

    def __init__(
        self, trainer: Trainer, model: LightningModule, history: History, findings: Findings, dump_dir: str | None
    ) -> None:
        self.trainer, self.model, self.history, self.findings = trainer, model, history, findings
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self.guard = Guard(trainer.strategy.root_device, scaler, trainer.world_size > 1, findings.wants("non_finite"))
        self.audit = Audit(model, findings)
        self.state = StateWatch(model)
        self.incidents = Incidents(trainer, model, dump_dir)
        self._names: dict[int, str] = {}
        self._latest: dict[int, Reading] = {}  # each optimizer's last good step
        self._alarms: list[tuple[Finding, Reading]] = []
        self._last_bad: Reading | None = None
        self._batches = 0
        self._log_every: int = trainer.log_every_n_steps  # type: ignore[attr-defined]
        self._logged_step = -1

    def begin_batch(self, batch: Any, batch_idx: int) -> None:
        self.guard.step, self.guard.stepped = self.history.steps, False
        if self._batches % LOOK_EVERY == 0:
            for optimizer in self.trainer.optimizers:
                self.guard.watch(optimizer)
            steps_in_flight = 1 if guard.reading_is_free(self.guard.device) else LOOK_EVERY
            self.incidents.make_room(batch, steps_in_flight * self.trainer.accumulate_grad_batches)
            self.state.remember_statistics()
        self._batches += 1
        self.incidents.keep(self.history.steps, batch_idx, batch)
        self.audit.begin(batch, any(trend.quiet for trend in self.history.trends.values()))

    def end_batch(self) -> None:
        step = self.guard.step
        self._report(self.audit.end(self.trainer.optimizers), step)
        if not self.guard.stepped:
            return  # gradients are still accumulating
        self.history.steps = step + 1
        look = self.history.steps % LOOK_EVERY == 0
        log = self._log_every > 0 and self.history.steps % self._log_every == 0
        if look or log or not self.guard.waiting:
            self.settle()
        if look:
            self._report(self.state.symptoms(), step)
        if self.history.steps % (4 * LOOK_EVERY) == 0:
            self.check_state()
        if log:
            self._log(step)

    def end_fit(self) -> None:
        step = max(self.history.steps - 1, 0)
        self.settle()
        self.check_state()
        self._log(step)
        if self._last_bad is not None and (finding := self.history.skips.at_end()):
            self._explain(finding, self._last_bad)
        if SHORTEST_FIT <= self.history.steps <= quiet.PATIENCE:
            self._report(self.audit.verdicts(SHORTEST_FIT - 2), step)
        for index, trend in self.history.trends.items():
            if index in self._latest and SHORTEST_FIT <= trend.steps < quiet.PATIENCE:
                self._report(self._judge_quiet(self._latest[index], trend.steps), step)

    def close(self) -> None:
        self.audit.cancel()
        self.guard.release()

    def tally(self) -> None:
        """Count the steps not yet counted. It involves no other rank, and leaves the findings to `settle`."""
        readings, self.guard.readings = self.guard.readings, []
        guard.read_back(readings)
        scaled = self.guard.scaler is not None
        for reading in readings:
            self.history.steps = reading.step + 1  # another callback may checkpoint before `end_batch`
            found = [self.history.skips.record(reading, scaled)] if scaled or self.guard.skip else []
            if reading.finite:
                self._latest[reading.optimizer] = reading
                trend = self.history.trends.setdefault(reading.optimizer, Trend())
                found.append(trend.record(self._named(reading, reading.norms())))
                if any(steps % quiet.PATIENCE == 0 for steps, _ in trend.quiet.values()):
                    found += self._judge_quiet(reading, quiet.PATIENCE)
            elif self.guard.skip:
                self._last_bad = reading
                self.state.mend_statistics()
            self._alarms += [(finding, reading) for finding in found if finding is not None]

    def settle(self) -> None:
        """Count the steps and act on them. All ranks call this together."""
        self.tally()
        alarms, self._alarms = self._alarms, []
        for finding, reading in alarms:
            if reading.finite:
                self.findings.report(finding, reading.step)
            else:
                self._explain(finding, reading)

    def check_state(self) -> None:
        if self.findings.is_news("non_finite", "state") and (finding := self.state.non_finite()):
            self.findings.report(finding, max(self.history.steps - 1, 0))

    def _explain(self, finding: Finding, reading: Reading) -> None:
        if self.findings.is_news(finding.code, finding.subject):
            with self.guard.replaying():
                finding = self.incidents.explain(finding, reading.step, self._named(reading, reading.norms()))
            if finding.fatal:
                self._log(self.history.steps - 1)
            self.findings.report(finding, reading.step)
            self.check_state()

    def _judge_quiet(self, reading: Reading, steps: int) -> list[Finding]:
        parameters, trend = self._named(reading, reading.parameters), self.history.trends[reading.optimizer]
        if trend.converged and abs(reading.loss) < FAINT:
            return []  # an exact fit, or a hinge loss with every margin met
        blocked, offsets = self.audit.functions.blocked, self.audit.leaves.offsets
        return quiet.judge_quiet(self.model, parameters, trend, steps, blocked, offsets)

    def _report(self, findings: Iterable[Finding], step: int) -> None:
        for finding in findings:
            self.findings.report(finding, step)

    def _named(self, reading: Reading, values: list[Any]) -> dict[str, Any]:
        """One value for each of the reading's parameters, by name."""
        try:
            return {self._names[id(p)]: value for p, value in zip(reading.parameters, values, strict=True)}
        except KeyError:
            self._learn_names(reading.optimizer, reading.parameters)
            return self._named(reading, values)

    def _learn_names(self, optimizer: int, parameters: list[nn.Parameter]) -> None:
        self._names |= {id(p): f"optimizer{optimizer}.tensor{index}" for index, p in enumerate(parameters)}
        self._names |= {id(p): clean(name) for name, p in self.model.named_parameters()}

    def _log(self, step: int) -> None:
        if not self.trainer.loggers or not self.trainer.is_global_zero or step == self._logged_step:
            return
        self._logged_step, skips = step, self.history.skips
        recent = [reading for reading in self._latest.values() if step - reading.step < LOOK_EVERY]
        metrics = norm_metrics({k: v for each in recent for k, v in self._named(each, each.norms()).items()})
        metrics["health/skipped_steps"] = float(skips.total)
        if skips.loss_scale is not None:
            metrics["health/loss_scale"] = skips.loss_scale
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, step=step)
