"""Buffer updates that are safe under torch.compile."""

import torch
from torch import Tensor, nn


def update_buffers(module: nn.Module, where: Tensor | None = None, **values: Tensor) -> None:
    """Writes in place, `where` that holds or else everywhere, but for compiled code, where the buffers are replaced.

    A compiled backward pass may recompute a value from a buffer instead of saving it. Had the buffer
    been overwritten since, the gradient would be wrong without any error.
    """
    for name, value in values.items():
        buffer = getattr(module, name)
        if torch.compiler.is_compiling():
            setattr(module, name, value if where is None else value.where(where, buffer))
        elif where is None:
            buffer.copy_(value)
        else:
            torch.where(where, value.to(buffer.dtype), buffer, out=buffer)
