"""A user's own encoders, for `encoder.x._target_`."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist


class Decaying(torch.nn.Linear):
    """Its gradient turns NaN on the rank that FAULTY_RANK names."""

    healthy_steps = 12

    def __init__(self, in_features):
        super().__init__(in_features, 8)

    def forward(self, x):
        output = super().forward(x)
        rank = dist.get_rank() if dist.is_initialized() else 0
        if self.training and os.environ.get("FAULTY_RANK") == str(rank):
            self.healthy_steps -= 1
            if self.healthy_steps < 0:
                output = output + (0 * output).sqrt()  # adds 0, with an infinite slope
        return output


class Dawdling(torch.nn.Linear):
    """Slow while there is a file `dawdle`, so that a test has time to act. Its dropout must survive a resume too."""

    def __init__(self, in_features):
        super().__init__(in_features, 8)

    def forward(self, x):
        if self.training and Path("dawdle").exists():
            time.sleep(0.2)
        return torch.nn.functional.dropout(super().forward(x), 0.1, self.training)


class WithUnusedHead(torch.nn.Linear):
    """As BERT's pooler, its head runs and its output is dropped."""

    def __init__(self, in_features):
        super().__init__(in_features, 8)
        self.head = torch.nn.Linear(8, 8)

    def forward(self, x):
        output = super().forward(x)
        self.head(output)
        return output
