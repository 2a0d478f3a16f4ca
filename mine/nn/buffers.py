"""Buffer updates that are safe under torch.compile."""

import torch
from torch import Tensor, nn


def update_buffers(module: nn.Module, **values: Tensor) -> None:
    """Writes in place, but for compiled code, where the buffers are replaced.

    A compiled backward pass may recompute a value from a buffer instead of saving it. Had the buffer
    been overwritten since, the gradient would be wrong without any error.
    """
    for name, value in values.items():
        if torch.compiler.is_compiling():
            setattr(module, name, value)
        else:
            getattr(module, name).copy_(value)
