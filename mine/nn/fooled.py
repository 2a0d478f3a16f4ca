"""Warns when a trained critic no longer sees what the encoders keep."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

LOOK_EVERY = 10  # calls
LOOKS = 10  # are read from the device at once, and judged by their median, which one spike cannot move
MARGIN = 0.1  # nats
PROGRESS = 0.9  # a critic that leaves less of its last lag is catching up


class FooledCriticWarning(UserWarning):
    """A minimised bound is low because its critic is behind, and not because the information is gone."""


class FooledWatch:
    """A critic that keeps up never stays below 0, which a constant gets, nor far below the closed-form critic.

    `is_opponent` says whether the encoders train against this critic.
    """

    def __init__(self, is_opponent: bool) -> None:
        self.is_opponent = is_opponent
        self._calls, self._warned, self._lag = 0, False, math.inf
        self._looks: list[Tensor] = []

    @torch.no_grad()
    def see(self, mi: Tensor, dependence: Callable[[], Tensor]) -> None:
        self._calls += 1
        if self._warned or self._calls % LOOK_EVERY or self._calls <= LOOK_EVERY * LOOKS:  # at first any critic is weak
            return
        self._looks.append(torch.stack([mi, dependence().to(mi)]))
        if len(self._looks) == LOOKS:
            looks, self._looks = self._looks, []
            bound, explained = torch.stack([look.to(mi) for look in looks]).median(0).values.tolist()
            self._judge(bound, explained / 2)  # a share s of the variance is worth about s / 2 nats

    def _judge(self, bound: float, found: float) -> None:
        blind, misled = found > MARGIN and bound < found / 2, self.is_opponent and bound < -MARGIN
        last, self._lag = self._lag, max(found, 0) - bound if blind or misled else math.inf
        if not PROGRESS * last <= self._lag < math.inf:
            return
        sign = f"while a critic solved in closed form finds about {found:.2f}" if blind else "worse than guessing"
        fix = "Give the optimizer this loss's parameters, raise their learning rate, or call train_critic"
        if self.is_opponent:
            fix += "; or use critic='auto' on vectors, which cannot be outrun"
        self._warned = True
        warnings.warn(
            f"[fooled_critic] MILoss's critic is being fooled: its bound stays near {bound:.2f} nats, {sign}. So a "
            f"low .mi does not mean that the information is gone. {fix}. Check with mine.estimate on new rows.",
            FooledCriticWarning,
            stacklevel=7,  # the call of the loss
        )
