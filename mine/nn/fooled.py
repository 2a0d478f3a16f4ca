"""Warns when a trained critic no longer sees what the encoders keep."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

LOOK_EVERY = 10  # calls
LOOKS = 10  # are averaged, and read from the device at once
MARGIN = 0.1  # nats


class FooledCriticWarning(UserWarning):
    """A minimised bound is low because its critic is behind, and not because the information is gone."""


class FooledWatch:
    """A critic that keeps up never averages below 0, which a constant gets, nor far below the closed-form critic.

    `is_opponent` says whether the encoders train against this critic.
    """

    def __init__(self, is_opponent: bool) -> None:
        self.is_opponent = is_opponent
        self._calls, self._warned = 0, False
        self._looks: list[Tensor] = []

    @torch.no_grad()
    def see(self, mi: Tensor, dependence: Callable[[], Tensor]) -> None:
        self._calls += 1
        if self._warned or self._calls % LOOK_EVERY or self._calls <= LOOK_EVERY * LOOKS:  # at first any critic is weak
            return
        self._looks.append(torch.stack([mi, dependence().to(mi)]))
        if len(self._looks) == LOOKS:
            looks, self._looks = self._looks, []
            bound, explained = torch.stack([look.to(mi) for look in looks]).mean(0).tolist()
            self._judge(bound, explained / 2)  # a share s of the variance is worth about s / 2 nats

    def _judge(self, bound: float, found: float) -> None:
        if found > MARGIN and bound < found / 2:
            sign = f"while a critic solved in closed form finds about {found:.2f}"
        elif self.is_opponent and bound < -MARGIN:
            sign = "which is worse than guessing"
        else:
            return
        fix = "Give the optimizer this loss's parameters, raise their learning rate, or call train_critic"
        if self.is_opponent:
            fix += "; or use critic='auto' on vectors, which cannot be outrun"
        self._warned = True
        warnings.warn(
            f"[fooled_critic] MILoss's critic is being fooled: its bound has averaged {bound:.2f} nats, {sign}. So a "
            f"low .mi does not mean that the information is gone. {fix}. Check with mine.estimate on new rows.",
            FooledCriticWarning,
            stacklevel=7,  # the call of the loss
        )
