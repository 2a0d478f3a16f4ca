"""The checks of one fit, and the order in which they run."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from mine.health import guard, quiet
from mine.health.audit import Audit
from mine.health.findings import Finding, Findings, listed
from mine.health.guard import Guard, Reading
from mine.health.history import History
from mine.health.ignore import Ignore
from mine.health.incident import Incidents
from mine.health.locate import parameter_names
from mine.health.loop import Loop
from mine.health.metrics import norm_metrics
from mine.health.rates import RateWatch
from mine.health.rounding import RoundingWatch
from mine.health.state import StateWatch
from mine.health.trends import FAINT, Trend
from mine.health.updates import UpdateWatch

LOOK_EVERY = 10  # steps between reads from a GPU, and between looks at the model's state
SHORTEST_FIT = 10  # steps; a fit of at least this many is judged at its end on what there is


class Monitor:
    """Made when training starts. Steps are measured by the guard, counted in `tally`, and acted on in `settle`."""

    def __init__(self, loop: Loop, scaler: Any, history: History, findings: Findings, ignore: Ignore) -> None:
        self.loop, self.model, self.history, self.findings, self.ignore = loop, loop.model, history, findings, ignore
        scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self.guard = Guard(loop.device, scaler, loop.world_size > 1, findings.wants("non_finite"))
        self.audit = Audit(self.model, findings, ignore)
        self.state = StateWatch(self.model)
        self.rates = RateWatch(self.model, ignore)
        self.updates, self.rounding = UpdateWatch(self.model, quiet.PATIENCE), RoundingWatch(quiet.PATIENCE)
        self.guard.on_step += [self.updates.see_step, self.rounding.see_step]
        self.incidents = Incidents(loop, 1 if guard.reading_is_free(loop.device) else LOOK_EVERY)
        self._names: dict[int, str] = {}
        self._latest: dict[int, Reading] = {}  # each optimizer's last good step
        self._alarms: list[tuple[Finding, Reading]] = []
        self._last_bad: Reading | None = None
        self._batches = 0
        self._logged_step = -1
        names = list(parameter_names(self.model).values())
        if unmatched := ignore.unmatched(names):
            findings.note(f"in ignore=, {listed(unmatched)} matches no parameter. Names look like {names[:1]}.")

    def begin_batch(self) -> None:
        self.guard.begin(self.history.steps)
        if self._batches % LOOK_EVERY == 0:
            for optimizer in self.loop.optimizers:
                self.guard.watch(optimizer)
            self.state.remember_statistics()
        self._batches += 1
        self.audit.begin(any(trend.quiet for trend in self.history.trends.values()))

    def before_backward(self, loss: Tensor) -> None:
        self.guard.see_loss(loss)
        self.audit.before_backward(loss)
        self.updates.before_backward()

    def after_backward(self) -> None:
        self.audit.leaves.after_backward()
        if any(not trend.worked for trend in self.history.trends.values()):  # an optimizer that has had no gradient
            self.updates.after_backward()

    def end_batch(self) -> None:
        step = self.guard.step
        self._report(self.audit.end(self.loop.optimizers), step)
        if not self.guard.stepped:
            return  # gradients are still accumulating
        self.history.steps = step + 1
        self.updates.end_batch(self.loop.optimizers)
        look = self.history.steps % LOOK_EVERY == 0
        log = self.loop.log_every > 0 and self.history.steps % self.loop.log_every == 0
        self.rates.record(self.loop.optimizers, step, may_read=look)
        for reading in self.guard.readings[-len(self.loop.optimizers) :]:
            self.audit.spares.see_step(reading)
        if look or log or not self.guard.waiting:
            self.settle()
        if look:
            self._report(self.state.symptoms() + self.rates.verdicts(self.loop.optimizers, step, quiet.PATIENCE), step)
            self._report([*self.updates.verdicts(self.loop.optimizers, quiet.PATIENCE), *self.rounding.findings], step)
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
            self._report(self.rates.verdicts(self.loop.optimizers, step, self.history.steps), step)
            self._report(self.updates.verdicts(self.loop.optimizers, self.history.steps), step)
        elif not self.history.steps and self.updates.backward_passes >= quiet.PATIENCE:
            self.updates.end_batch(self.loop.optimizers)
            self._report(self.updates.verdicts(self.loop.optimizers, 1), step)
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
            norms = self._named(reading, reading.norms())
            with self.guard.replaying():
                finding = self.incidents.explain(finding, reading.step, norms, self.guard.scaler is not None)
            if finding.fatal:
                self._log(self.history.steps - 1)
            self.findings.report(finding, reading.step)
            self.check_state()

    def _judge_quiet(self, reading: Reading, steps: int) -> list[Finding]:
        parameters, trend = self._named(reading, reading.parameters), self.history.trends[reading.optimizer]
        if trend.converged and abs(reading.loss) < FAINT:
            return []  # an exact fit, or a hinge loss with every margin met
        erased = [name for name, p in parameters.items() if id(p) in self.updates.received]
        if erased and not trend.worked and all(name not in self.ignore for name in erased):
            return [quiet.erased(erased)]
        return quiet.judge_quiet(self.model, parameters, trend, steps, self.audit, self.ignore, self.findings)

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
        self._names |= parameter_names(self.model)

    def _log(self, step: int) -> None:
        if not self.loop.logs or step == self._logged_step:
            return
        self._logged_step, skips = step, self.history.skips
        recent = [reading for reading in self._latest.values() if step - reading.step < LOOK_EVERY]
        metrics = norm_metrics({k: v for each in recent for k, v in self._named(each, each.norms()).items()})
        metrics["health/skipped_steps"] = float(skips.total)
        if skips.loss_scale is not None:
            metrics["health/loss_scale"] = skips.loss_scale
        for log in self.loop.logs:
            log(metrics, step)
