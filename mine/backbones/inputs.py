"""Texts and images through a model's own preprocessing. Each kind is a store of rows, made when they are asked for."""

import math
from typing import Any

import numpy as np
from PIL import Image

from mine.backbones.hub import load_image_processor, load_tokenizer
from mine.backbones.tokens import PADDING
from mine.data.stores import chunks
from mine.data.variables import Images, Texts
from mine.errors import InputError, Notice
from mine.storage.critic import Backbone

BATCH_TOKENS, BATCH_IMAGES = 4096, 16
TOKENISED_AT_ONCE = 1024
UNIT, BYTE = (0.0, 1.0), (0.0, 255.0)


class TokenIds:
    """(N, the longest text's tokens), with PADDING after a text's end."""

    def __init__(self, texts: Texts, backbone: Backbone, config: Any, side: str) -> None:
        tokenizer = load_tokenizer(backbone)
        limits = backbone.max_tokens, tokenizer.model_max_length, getattr(config, "max_position_embeddings", None)
        most = min(limit for limit in limits if limit and limit > 0)
        self._ids, cut = [], 0
        for part in np.array_split(texts.strings, math.ceil(len(texts) / TOKENISED_AT_ONCE)):
            # With room for one more, which shows that a text is too long.
            for text, ids in zip(
                part, tokenizer(list(part), truncation=True, max_length=most + 1)["input_ids"], strict=True
            ):
                cut += len(ids) > most
                ids = tokenizer(text, truncation=True, max_length=most)["input_ids"] if len(ids) > most else ids
                self._ids.append(np.array(ids or [tokenizer.unk_token_id or 0], np.int32))
        self._lengths = np.array([len(ids) for ids in self._ids])
        self.shape: tuple[int, ...] = (len(texts), int(self._lengths.max()))
        fix = (
            "Raise encoder.pretrained.max_tokens."
            if most < min(filter(None, limits[1:]))
            else "That is the model's limit."
        )
        message = f"Only the first {most:,} tokens were read of {cut:,} of the {len(texts):,} texts of {side}. {fix}"
        self.notices = (Notice("texts_truncated", message),) if cut else ()

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        rows = np.arange(self.shape[0])[rows]
        block = np.full((len(rows), self.shape[1]), PADDING, np.float32)
        for ids, row in zip(block, rows, strict=True):
            ids[: self._lengths[row]] = self._ids[row]
        return block

    def batches(self) -> list[np.ndarray]:
        """Texts of like length go together, which spares the padding. The longest go first, and so fail first."""
        order, batches = np.argsort(-self._lengths, kind="stable"), []
        while len(order):
            count = max(1, BATCH_TOKENS // self._lengths[order[0]])
            batches.append(order[:count])
            order = order[count:]
        return batches


class PixelValues:
    """(N, C, H, W), resized, cropped and normalised as the model expects."""

    notices: tuple[Notice, ...] = ()

    def __init__(self, images: Images, backbone: Backbone, config: Any, side: str) -> None:
        if images.pixels.shape[1] not in (1, 3, 4):
            raise InputError(
                f"{side} has images with {images.pixels.shape[1]} channels, and a backbone reads grey, RGB or RGBA. "
                f"Check data.channels, or leave out encoder.{side}.backbone."
            )
        assert backbone.pixel_range
        self._images, self._name, self._range = images, backbone.name, backbone.pixel_range
        self._processor = load_image_processor(backbone)
        self._mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        self.shape: tuple[int, ...] = (len(images), *(backbone.image_shape or self._prepare(0).shape))

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        prepared = [self._prepare(row) for row in np.arange(self.shape[0])[rows]]
        if others := {pixels.shape for pixels in prepared} - {self.shape[1:]}:
            raise InputError(
                f"The preprocessing of {self._name} gives images of shape {self.shape[1:]} and {min(others)}. Give all "
                "images the same size first."
            )
        return np.stack(prepared)

    def batches(self) -> list[np.ndarray]:
        return np.array_split(np.arange(self.shape[0]), math.ceil(self.shape[0] / BATCH_IMAGES))

    def _prepare(self, row: int) -> np.ndarray:
        originals, (black, white) = self._images.originals, self._range
        values = self._images.pixels[row : row + 1][0] if originals is None else originals[row]()
        levels = ((values - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(levels[0] if len(levels) == 1 else np.moveaxis(levels, 0, -1))
        if picture.mode == "RGBA":  # as image files are read
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        found = self._processor(picture.convert(self._mode), return_tensors="np")
        return np.asarray(found["pixel_values"][0], np.float32)


def pixel_range(images: Images) -> tuple[float, float]:
    """Black and white: 0 and 1; 0 and 255 for whole numbers; and on any other scale, the least and the most."""
    least, most, is_whole = _extent(images)
    if least >= 0 and most <= 1:
        return UNIT
    return BYTE if least >= 0 and most <= 255 and is_whole else (least, most)


def check_pixel_range(images: Images, trained: tuple[float, float], side: str) -> None:
    """Images on another scale would come out all black or all white, and be scored without a sign."""
    (least, most, is_whole), (black, white) = _extent(images), trained
    span = white - black
    if least < black - span or most > white + span or (span > 100 and 0 <= least < most <= 1 and not is_whole):
        raise InputError(
            f"The pixels of {side} run from {least:g} to {most:g}, but the critic was trained on a scale of {black:g} "
            f"to {white:g}. Rescale them."
        )


def _extent(images: Images) -> tuple[float, float, bool]:
    found = np.array([(block.min(), block.max(), (block % 1).any()) for _, block in chunks(images.pixels)], float)
    return float(found[:, 0].min()), float(found[:, 1].max()), not found[:, 2].any()
