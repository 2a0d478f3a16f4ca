"""Optimizer groups that give GeM's exponent, and a pretrained model, their own settings."""

from typing import Any

from torch import nn

from mine.nn.pooling import GeM


class FineTuned(nn.Module):
    """A pretrained model, which the rate of the layers on top of it would wreck."""

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        super().__init__()
        self.model, self.learning_rate = model, learning_rate

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)


def parameter_groups(
    module: nn.Module,
    lr: float,
    weight_decay: float = 0.0,
    *,
    shared_factor: float = 10.0,
    per_channel_factor: float = 100.0,
) -> list[dict[str, Any]]:
    """Groups for any torch optimizer, the ordinary weights first. Empty groups are left out.

    An exponent has whole units to travel, so it gets `lr` times a factor (those of GeM's authors by
    default), and no weight decay, which would pull it towards average pooling.
    """
    poolings = [child for child in module.modules() if isinstance(child, GeM)]
    shared = [pooling.exponent for pooling in poolings if pooling.channels is None]
    per_channel = [pooling.exponent for pooling in poolings if pooling.channels is not None]
    pretrained = [child for child in module.modules() if isinstance(child, FineTuned)]
    apart = {*shared, *per_channel, *(parameter for child in pretrained for parameter in child.parameters())}
    weights = [parameter for parameter in module.parameters() if parameter not in apart]
    groups: list[dict[str, Any]] = [
        {"params": weights, "lr": lr, "weight_decay": weight_decay},
        {"params": shared, "lr": lr * shared_factor, "weight_decay": 0.0},
        {"params": per_channel, "lr": lr * per_channel_factor, "weight_decay": 0.0},
        *({"params": list(child.parameters()), "lr": child.learning_rate, "weight_decay": 0.0} for child in pretrained),
    ]
    return [group for group in groups if group["params"]]
