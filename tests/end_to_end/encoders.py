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


class Bert(torch.nn.Linear):
    """Its pooler and its word embeddings go unused."""

    def __init__(self, in_features):
        import transformers  # slow, so only here

        super().__init__(in_features, 16)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        self.bert = transformers.BertModel(transformers.BertConfig(vocab_size=8, **sizes))

    def forward(self, x):
        return self.bert(inputs_embeds=super().forward(x).view(-1, 2, 8)).last_hidden_state[:, 0]
