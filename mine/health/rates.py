"""Notices a learning rate that stays 0."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.optim import Optimizer

from mine.health.findings import Finding, listed
from mine.health.ignore import Ignore, how_to_ignore
from mine.health.locate import names_of


class RateWatch:
    def __init__(self, model: nn.Module, ignore: Ignore) -> None:
        self.model, self.ignore = model, ignore
        self._zero_since: dict[tuple[int, int], int] = {}  # the step, by optimizer and group

    def record(self, optimizers: Sequence[Optimizer], step: int, may_read: bool) -> None:
        """A rate that is a tensor may be on the device, so it counts only if `may_read`."""
        for index, optimizer in enumerate(optimizers):
            for number, group in enumerate(optimizer.param_groups):
                if isinstance(rate := group.get("lr"), Tensor) and not may_read:
                    continue
                if rate == 0:
                    self._zero_since.setdefault((index, number), step)
                else:
                    self._zero_since.pop((index, number), None)

    def verdicts(self, optimizers: Sequence[Optimizer], step: int, patience: int) -> list[Finding]:
        stuck = [key for key, since in self._zero_since.items() if step + 1 - since >= patience]
        if not stuck:
            return []
        held = [p for index, number in stuck for p in optimizers[index].param_groups[number]["params"]]
        names = names_of(self.model, (p for p in held if p.requires_grad))
        if not (names := [name for name in names if name not in self.ignore]):
            return []
        message = (
            f"the learning rate of {listed(names, 3)} has been 0 for {patience} steps, so it does not change. A "
            "warm-up whose scheduler is never stepped, or a schedule that is shorter than the run, is the usual "
            f"cause. {how_to_ignore(names, self.model)}"
        )
        return [Finding("zero_learning_rate", names[0], message)]
