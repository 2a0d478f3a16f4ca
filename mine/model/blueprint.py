"""A critic's architecture as plain values, from which it is built for training and again on loading."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mine.data.settings import Frozen
from mine.model.encoders import Inputs, build_encoder
from mine.nn.correction import CorrectedCritic
from mine.nn.critics import Critic, JointCritic, SeparableCritic
from mine.nn.layers import PerCopy
from mine.nn.residual import LabelCritic, ResidualCritic
from mine.settings import CriticSettings, EncoderSettings

FREE_COMPONENTS = 4  # left to the network, however many the start takes


class Start(NamedTuple):
    """What the training rows fix before any step."""

    correlations: Tensor  # (copies, start_width)
    classes: Tensor  # (copies, C, *y.shape): y's inputs for each class
    log_prior: Tensor  # (copies, C)
    jitter: Tensor  # (copies, *x.shape), or (copies, 0)


class Blueprint(Frozen):
    x: Inputs
    y: Inputs
    encoder: EncoderSettings
    critic: CriticSettings
    copies: int
    start_width: int
    classes: int  # above 0, the critic takes y's codes and is normalised over them
    is_corrected: bool = False

    @property
    def can_be_corrected(self) -> bool:
        """Against a label there is nothing to correct: the critic is a classifier already."""
        return self.critic.name == "residual" and bool(self.critic.correction) and not self.classes

    def build(self, start: Start | None = None) -> Critic:
        """Without a start, the critic is a shell for `load_state_dict`."""
        start = start or self._blank_start()
        critic = self._critic(start.correlations)
        if self.classes:
            return LabelCritic(critic, start.classes, start.log_prior, start.jitter)
        return self.with_correction(critic) if self.is_corrected else critic

    def with_correction(self, critic: Critic) -> CorrectedCritic:
        assert self.critic.name == "residual"
        return CorrectedCritic(critic, self._components + 2, self.critic.correction, self.copies)

    @property
    def _components(self) -> int:
        return max(self.critic.features, self.start_width + FREE_COMPONENTS)

    def _critic(self, correlations: Tensor) -> Critic:
        width = self.critic.features
        if self.critic.name == "joint":
            return JointCritic(*self._encoders(width), width, width, self.critic.hidden, self.copies)
        if self.critic.name == "separable":
            return SeparableCritic(*self._encoders(width))
        width = self._components
        correlations = nn.functional.pad(correlations, (0, width - self.start_width))
        return ResidualCritic(*self._encoders(width + 1), correlations, self.start_width)

    def _encoders(self, width: int) -> tuple[nn.Module, nn.Module]:
        x, y = (build_encoder(inputs, self.encoder, width, self.copies) for inputs in (self.x, self.y))
        return x, y

    def _blank_start(self) -> Start:
        by_class = (self.copies, self.classes)
        classes = torch.zeros(*by_class, *self.y.shape, dtype=torch.float32 if self.y.shape else torch.long)
        correlations = torch.zeros(self.copies, self.start_width)
        return Start(correlations, classes, torch.zeros(by_class), torch.empty(self.copies, 0))


def tensors_of_copy(module: nn.Module, copy: int) -> Iterator[Tensor]:
    """Views of the weights and buffers that belong to one fold."""
    if isinstance(module, PerCopy):
        yield from (*module.members[copy].parameters(), *module.members[copy].buffers())
        return
    for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
        yield tensor[copy]
    for child in module.children():
        yield from tensors_of_copy(child, copy)
