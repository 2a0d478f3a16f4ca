"""When the model's wiring is audited: now and then, and at every batch while something looks wrong."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health.findings import Finding, Findings
from mine.health.function_audit import FunctionAudit
from mine.health.ignore import Ignore
from mine.health.leaf_audit import LeafAudit
from mine.health.spare import SpareAudit
from mine.health.suspects import PATIENCE

EVERY = 11  # batches; a prime, so that audits do not keep time with a model's own schedule


class Audit:
    """Runs the audits of Functions, of leaves and of spare parts, between `begin` and `end` of a batch."""

    def __init__(self, model: nn.Module, findings: Findings, ignore: Ignore) -> None:
        self.functions, self.leaves = FunctionAudit(model, findings), LeafAudit(model, ignore)
        self.spares = SpareAudit(model)
        self.wanted = findings.wants("backward_not_called", "no_gradient", "unregistered_parameter", "not_in_optimizer")
        self.active = False
        self._batches = 0

    def begin(self, has_quiet_parameters: bool) -> None:
        self.cancel()  # Lightning ends no batch that the module's on_train_batch_start has called off
        routine = self._batches < 2 or self._batches % EVERY == 0
        self._batches += 1
        self.active = self.wanted and (routine or bool(self.functions.suspects.open or self.leaves.suspects.open))
        if self.active:
            self.functions.begin(find_blocked=has_quiet_parameters or self._batches <= 2)
            self.leaves.begin()
        self.spares.begin()

    def see_inputs(self, batch: Any) -> None:
        if self.active:
            self.leaves.see_inputs(batch)

    def before_backward(self, loss: Tensor) -> None:
        self.spares.before_backward(loss)
        if self.active:
            self.leaves.before_backward(loss)

    def end(self, optimizers: Sequence[Optimizer]) -> list[Finding]:
        self.spares.end()
        if not self.active:
            return []
        self.active = False
        self.functions.end()
        self.leaves.end(optimizers)
        return self.verdicts(PATIENCE)

    def cancel(self) -> None:
        self.spares.cancel()
        if self.active:
            self.active = False
            self.functions.cancel()
            self.leaves.cancel()

    def verdicts(self, patience: int) -> list[Finding]:
        return self.functions.suspects.verdicts(patience) + self.leaves.verdicts(patience)
