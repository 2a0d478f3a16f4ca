"""Any of these models as one function: from rows of numbers to tokens and their mask."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mine.backbones.hub import load_model
from mine.errors import InputError
from mine.storage.critic import Backbone

PADDING = -1
EXAMPLES = {"texts": "distilbert/distilbert-base-uncased", "images": "facebook/dinov2-small"}


class TokenModel(nn.Module):
    """Pixels (B, C, H, W), or token ids (B, L) with PADDING after them -> tokens (B, width, L) and a mask (B, L).

    A map's positions are its tokens. It stays in eval mode, so a row's tokens depend on that row alone.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        whole, self._random = load_model(backbone)
        self.name, self.reads_texts = backbone.name, backbone.reads == "texts"
        self.model = _tower(whole, self.reads_texts)
        if ("input_ids" if self.reads_texts else "pixel_values") not in inspect.signature(
            self.model.forward
        ).parameters:
            raise InputError(
                f"The backbone {self.name} is a {type(whole).__name__}, which does not read {backbone.reads}. Choose "
                f"one that does, such as {EXAMPLES[backbone.reads]}."
            )
        self.model.config.use_cache = False
        self._is_mae = self.model.config.model_type == "vit_mae"  # it shuffles and drops patches even in eval mode
        if self._is_mae:
            self.model.config.mask_ratio = 0.0
        self.requires_grad_(False).eval()

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.reads_texts:
            rows = rows[:, : int((rows != PADDING).sum(1).max())]
            mask = rows != PADDING
            ids = rows.long().masked_fill(~mask, getattr(self.model.config, "pad_token_id", None) or 0)
            return self.model(input_ids=ids, attention_mask=mask.long(), return_dict=True).last_hidden_state.mT, mask
        options = {"noise": self._patch_order(rows)} if self._is_mae else {}
        found = self.model(pixel_values=rows, return_dict=True, **options).last_hidden_state
        is_last = found.dim() == 3 or found.shape[1] == found.shape[2] != found.shape[3]
        tokens = (found.movedim(-1, 1) if is_last else found).flatten(2)
        return tokens, torch.ones_like(tokens[:, 0], dtype=torch.bool)

    def _patch_order(self, rows: Tensor) -> Tensor:
        return torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=rows.device).repeat(len(rows), 1)

    def check(self, row: Tensor) -> int:
        """Tries it on one row, and gives a token's width."""
        try:
            tokens, mask = self(row)
            assert tokens.shape[::2] == mask.shape, "its tokens are not those of the text"
        except Exception as error:
            raise InputError(
                f"The backbone {self.name} gives no `last_hidden_state` for a row of shape {tuple(row.shape[1:])}: "
                f"{type(error).__name__}: {error}. Choose an encoder model, or wrap this one in a `_target_` encoder."
            ) from error
        if not torch.allclose(self(row)[0], tokens, atol=1e-4, equal_nan=True):
            raise InputError(
                f"The backbone {self.name} is random even in eval mode, so a row has no one output. Choose another, or "
                "wrap this one in a `_target_` encoder."
            )
        if lacking := self._used(self._random, row):
            raise InputError(
                f"The files of the backbone {self.name} lack {len(lacking)} weights of a {type(self.model).__name__}, "
                f"such as {lacking[0]}, which would be random. Save the model again with save_pretrained."
            )
        return tokens.shape[1]

    def spare(self, row: Tensor) -> tuple[str, ...]:
        """The names of the weights that the tokens do not depend on, such as BERT's pooler."""
        used = set(self._used(list(self.parameters()), row))
        return tuple(name for name, _ in self.named_parameters() if name not in used)

    def _used(self, weights: Sequence[Tensor], row: Tensor) -> list[str]:
        wanted = set(weights)
        asked = {name: weight for name, weight in self.named_parameters() if weight in wanted}
        if not asked:
            return []
        with torch.enable_grad():
            for weight in asked.values():
                weight.requires_grad_()
            total = self(row)[0].sum()
            found = torch.autograd.grad(total, [*asked.values()], allow_unused=True) if total.requires_grad else ()
        self.requires_grad_(False)
        return [name for name, gradient in zip(asked, found, strict=False) if gradient is not None]


def _tower(model: Any, reads_texts: bool) -> Any:
    """The part that reads this input, of a model with two, such as CLIP or T5."""
    model = getattr(model, "text_model" if reads_texts else "vision_model", model)
    return model.get_encoder() if model.config.is_encoder_decoder and reads_texts else model
