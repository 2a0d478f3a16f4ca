"""What the gradient norms of the good steps show over time: which parameters have gone quiet, and explosions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mine.health.findings import Finding

FAINT = 1e-8  # Adam's epsilon: under it even Adam's steps shrink
CONVERGED = 1e-4  # of the largest total norm so far
HUGE = 1e6  # a total norm that has exploded, whatever came before
LARGE, JUMP = 1e3, 1e3  # or one over LARGE that is JUMP times the typical; MINE's spikes reach hundreds
JUMP_STEPS = 3
MISSING = -1.0  # in place of the norm of a gradient that is None

Norms = Mapping[str, float | None]


@dataclass
class Trend:
    """One optimizer's history, in plain values.

    Attributes:
        quiet: for each parameter whose norm is now under FAINT, for how many steps, and its largest norm in them.
        worked: the parameters that have ever had a gradient other than zero.
    """

    steps: int = 0
    quiet: dict[str, tuple[int, float]] = field(default_factory=dict)
    worked: dict[str, bool] = field(default_factory=dict)
    total: float = 0.0
    largest: float = 0.0
    log_typical: float | None = None
    jumps: int = 0

    def record(self, norms: Norms) -> Finding | None:
        self.steps += 1
        quiet, squares = {}, 0.0
        for name, norm in norms.items():
            if norm:
                self.worked[name] = True
                squares += norm * norm
            if norm is None or norm < FAINT:
                steps, peak = self.quiet.get(name, (0, MISSING))
                quiet[name] = (steps + 1, peak if norm is None else max(peak, norm))
        self.quiet, self.total = quiet, math.sqrt(squares)
        self.largest = max(self.largest, self.total)
        return self._judge_growth(norms) if self.total else None

    def _judge_growth(self, norms: Norms) -> Finding | None:
        log_total = math.log(self.total)
        log_typical = log_total if self.log_typical is None else self.log_typical
        typical = math.exp(log_typical)
        self.jumps = self.jumps + 1 if self.total > min(HUGE, max(LARGE, JUMP * typical)) else 0
        self.log_typical = log_typical + 0.02 * (log_total - log_typical)
        if self.jumps != JUMP_STEPS:
            return None
        before = f", where {typical:.3g} was typical" if self.total > 10 * typical else ""
        return Finding(
            "exploding_gradient",
            "",
            f"the gradient's norm has reached {self.total:.3g}{before}, and is largest in "
            f"`{max(norms, key=lambda name: norms[name] or 0)}`. The learning rate is probably too high, or the inputs "
            "or the loss are badly scaled. Lower the rate, standardise the inputs, or clip the gradients.",
        )

    @property
    def converged(self) -> bool:
        """All gradients have shrunk together, as they do when the loss nears its minimum."""
        return self.total < CONVERGED * self.largest
