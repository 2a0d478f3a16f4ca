"""Tiny models with random weights, saved as a user's would be, and data for them. Nothing is downloaded."""

import numpy as np
import pytest
import torch

transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "dog", *(f"w{at}" for at in range(40))]
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 24, **LAYERS}
IMAGE = {"image_size": 8, "patch_size": 4, **LAYERS}
CONFIGS = {
    "bert": TEXT,
    "gpt2": {"vocab_size": len(WORDS), "n_positions": 24, "n_embd": 16, "n_layer": 1, "n_head": 2},
    "t5": {"vocab_size": len(WORDS), "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2},
    "vit": IMAGE,
    "vit_mae": IMAGE,
    "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
    "clip": {"text_config": TEXT, "vision_config": IMAGE},
}
QUICK = ["preset=fast", "training.folds=2", "training.max_steps=10", "evaluation.negatives=64"]


def save(folder, kind, seed=0):
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind])).save_pretrained(folder)
    if kind not in ("vit", "vit_mae", "resnet"):
        transformers.BertTokenizer({word: at for at, word in enumerate(WORDS)}).save_pretrained(folder)
    if kind in ("vit", "vit_mae", "resnet", "clip"):
        transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained(folder)
    return folder


def texts(rows=200, seed=0, longest=6):
    """Each names its label once, among other words."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    words = ([WORDS[5 + label], *rng.choice(WORDS[7:], rng.integers(2, longest))] for label in labels)
    return [" ".join(rng.permutation(own)) for own in words], labels


def images(rows=200, seed=0):
    """(N, 12, 10, 3) bytes. The label is the channel that is brighter."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    return (rng.integers(128, size=(rows, 12, 10, 3)) + 100 * np.eye(3)[labels, None, None]).astype(np.uint8), labels
