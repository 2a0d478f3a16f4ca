"""Counts skipped steps, and decides when they are a fault and not bad luck or the scaler at work."""

import math
from dataclasses import dataclass, field

from mine.health.findings import Finding
from mine.health.guard import Reading

NON_FINITE_RUN = 10
SCALER_RUN = 32  # calibration halves the scale once a skip, and this many take 65,536 down to 1.5e-5
COLLAPSE = 256  # a scale under 1 that has fallen this far since the first good step


@dataclass
class Skips:
    """The counts, in plain values. Runs are counted for each optimizer, so that a healthy one hides nothing."""

    total: int = 0
    applied: int = 0
    non_finite: int = 0
    loss_scale: float | None = None
    calibrated_scale: float | None = None
    run: dict[int, int] = field(default_factory=dict)
    non_finite_run: dict[int, int] = field(default_factory=dict)

    def record(self, reading: Reading, scaled: bool) -> Finding | None:
        """Count one step. The message of a finding says what happened; its source and fix are added later."""
        index = reading.optimizer
        self.loss_scale = reading.scale if scaled else None
        if reading.finite:
            self.applied += 1
            self.run[index] = self.non_finite_run[index] = 0
            self.calibrated_scale = self.calibrated_scale or self.loss_scale
            return None
        self.total += 1
        self.run[index] = self.run.get(index, 0) + 1
        # Under a scaler, gradients overflow now and then by design. A loss never should.
        loss_finite = math.isfinite(reading.loss)
        non_finite = not (scaled and loss_finite)
        self.non_finite += non_finite
        self.non_finite_run[index] = self.non_finite_run.get(index, 0) + 1 if non_finite else 0

        what = "a gradient" if loss_finite else "the loss"
        if self.non_finite_run[index] == NON_FINITE_RUN:
            message = f"{what} has been NaN or infinite for {NON_FINITE_RUN} steps in a row, and all were skipped."
            return Finding("non_finite", "run", message)
        if non_finite and self.non_finite == 1:
            return Finding("non_finite", "first", f"{what} was NaN or infinite, so the step was skipped.", fatal=False)
        return self._judge_scaler(self.run[index], reading.scale) if scaled else None

    def _judge_scaler(self, run: int, scale: float) -> Finding | None:
        if run == SCALER_RUN:
            message = f"the fp16 scaler has skipped {run} steps in a row, and its scale is down to {scale:.3g}."
        elif self.calibrated_scale and scale < 1 and scale <= self.calibrated_scale / COLLAPSE:
            message = (
                f"the fp16 scaler's scale has collapsed from {self.calibrated_scale:.3g} to {scale:.3g}, after "
                f"{self.total} skipped steps, and small gradients now round to zero."
            )
        else:
            return None
        return Finding("skipped_steps", "scaler", message)

    def at_end(self) -> Finding | None:
        """A fit too short for a run of bad steps still must not end as a success with no update made."""
        if self.applied or not self.total or not self.non_finite:
            return None
        return Finding("non_finite", "run", f"all {self.total} steps were NaN or infinite, so no update was made.")
