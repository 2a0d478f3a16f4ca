"""Checks on what the model holds: its weights and buffers, MINE's moving average, and GeM's exponent."""

from collections import Counter

import torch
from torch import Tensor, nn

from mine.health.findings import Finding, listed
from mine.health.locate import clean, is_finite
from mine.nn.ema import EMALogMeanExp
from mine.nn.pooling import GeM

MUTED_LAG = -4.6  # nats, at which 1% of the gradient is left
NEAR_BOUND = 1.05
LOOKS = 4  # in a row, before a symptom counts
STATISTICS = ("running_mean", "running_var")
LARGEST_BUFFER = 1_000_000  # anything larger is data or a table, and not a running statistic


class StateWatch:
    """Every method but the two on statistics reads from the device, so none is for ordinary steps."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._streaks: Counter[str] = Counter()
        self._statistics: list[tuple[Tensor, Tensor]] = []
        # A buffer that starts out infinite is a mask or a placeholder.
        self._masks = set(_not_finite(self._buffers()))
        self._masks -= {name for name in self._masks if name.endswith(("log_average", *STATISTICS))}

    def _buffers(self) -> dict[str, Tensor]:
        buffers = self.model.named_buffers()
        return {name: b for name, b in buffers if not nn.parameter.is_lazy(b) and b.numel() <= LARGEST_BUFFER}

    @torch.no_grad()
    def non_finite(self) -> Finding | None:
        """Weights and buffers that hold NaN or infinity. No skipping can mend those."""
        state = {name: p for name, p in self.model.named_parameters() if p.requires_grad} | self._buffers()
        state = {name: t for name, t in state.items() if name not in self._masks and not nn.parameter.is_lazy(t)}
        if not (names := list(map(clean, _not_finite(state)))):
            return None
        message = (
            f"{listed(names)} holds NaN or infinity, and training cannot recover from that. In a weight, the cause is "
            "the initialisation, a far too high learning rate, or an optimizer whose eps rounds to 0 in fp16. In a "
            "moving average, it is an overflow or a bad batch: keep the average in log space and in fp32, and "
            "update it from finite batches only. Then resume from the last checkpoint."
        )
        return Finding("non_finite", "state", message)

    @torch.no_grad()
    def remember_statistics(self) -> None:
        """A bad batch poisons BatchNorm's running statistics in the forward pass, before any step can be skipped."""
        current = [buffer for name, buffer in self._buffers().items() if name.endswith(STATISTICS)]
        older = {id(buffer): copy for buffer, copy in self._statistics}
        self._statistics = [(b, b.where(b.isfinite(), older.get(id(b), b))) for b in current]

    @torch.no_grad()
    def mend_statistics(self) -> None:
        for buffer, copy in self._statistics:
            buffer.copy_(buffer.where(buffer.isfinite(), copy))

    @torch.no_grad()
    def symptoms(self) -> list[Finding]:
        found = []
        for name, module in self.model.named_modules():
            if isinstance(module, EMALogMeanExp) and module.training:
                lags = module.log_lag.reshape(-1).tolist()
                lasting = [self._lasts(f"{name}:{fold}", lag < MUTED_LAG) for fold, lag in enumerate(lags)]
                found += [_muted(clean(name), min(lags), module.alpha)] if any(lasting) else []
            elif isinstance(module, GeM) and module.exponent.requires_grad:
                found += [_at_bound(clean(name))] if self._lasts(name, module.p.median().item() < NEAR_BOUND) else []
        return found

    def _lasts(self, key: str, present: bool) -> bool:
        self._streaks[key] = self._streaks[key] + 1 if present else 0
        return self._streaks[key] >= LOOKS


def _muted(name: str, lag: float, alpha: float) -> Finding:
    return Finding(
        "muted_gradient",
        name,
        f"the moving average in `{name}` stays far above the batches, now by {-lag:.1f} nats, which mutes the "
        "negatives' gradient. The scores have spiked or are falling fast, and the average needs about "
        f"{-lag / alpha:.0f} steps to come down. Lower the learning rate, raise alpha, or use a bound without an "
        "average, such as infonce or smile.",
    )


def _at_bound(name: str) -> Finding:
    return Finding(
        "gem_at_bound",
        name,
        f"the exponent of the GeM pooling `{name}` sits at its lower bound of 1, where it is a plain average. Either "
        "the task favours the average, which does no harm, or the exponent's learning rate is too high. Lower that "
        "rate, and give the exponent no weight decay.",
    )


def _not_finite(tensors: dict[str, Tensor]) -> list[str]:
    """Their sum clears them all with one read. It may also have overflowed."""
    sums = [t.sum().float() for t in tensors.values() if t.is_floating_point() and not t.is_sparse]
    if not sums or torch.stack([each.to(sums[0].device) for each in sums]).sum().isfinite():
        return []
    return [name for name, tensor in tensors.items() if not is_finite(tensor)]
