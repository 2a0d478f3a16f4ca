"""Pairs from public data and from real networks. Their MI is unknown, so lower bounds are compared.

They need Debian's dataset-fashion-mnist (Xiao, Rasul and Vollgraf, 2017) and fortunes, and the transformers package,
which downloads sentence-transformers/all-MiniLM-L6-v2 and microsoft/resnet-50. Their activations are kept in outputs/.
"""

import gzip
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save
from sklearn import datasets

from mine.errors import InputError
from mine.files import write_atomically

Pair = tuple[np.ndarray, np.ndarray]
Arrays = dict[str, np.ndarray]
FASHION, FORTUNES = Path("/usr/share/datasets/fashion-mnist"), Path("/usr/share/games/fortunes")
ACTIVATIONS = Path("outputs/bench/activations")
TOPICS = ("computers", "definitions", "politics", "science", "songs-poems", "work")
TEXTS_A_TOPIC, TOKENS, PICTURES = 400, 24, 1500


def _read(path: Path, package: str) -> bytes:
    if not path.exists():
        raise InputError(f"{path} is missing. Install it with: apt-get install {package}")
    return path.read_bytes()


def _kept(compute: Callable[[], Arrays]) -> Callable[[], Arrays]:
    @cache
    @wraps(compute)
    def load() -> Arrays:
        file = ACTIVATIONS / f"{compute.__name__}.safetensors"
        if not file.exists():
            ACTIVATIONS.mkdir(parents=True, exist_ok=True)
            write_atomically(file, save({name: np.ascontiguousarray(own) for name, own in compute().items()}))
        return load_file(file)

    return load


@cache
def fashion() -> Pair:
    """The 10,000 test images, (N, 1, 28, 28), and their classes."""
    files = (FASHION / f"t10k-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1"))
    images, labels = (np.frombuffer(gzip.decompress(_read(file, "dataset-fashion-mnist")), np.uint8) for file in files)
    return images[16:].reshape(-1, 1, 28, 28).copy(), labels[8:].astype(int)


@_kept
def minilm() -> Arrays:
    """The last layer's tokens, (N, 384, steps) with NaN padding; the mean token of the last two; each text's topic."""
    from transformers import AutoModel, AutoTokenizer

    texts = [_read(FORTUNES / topic, "fortunes").decode("latin-1").split("\n%\n")[:TEXTS_A_TOPIC] for topic in TOPICS]
    order = np.random.default_rng(0).permutation(len(TOPICS) * TEXTS_A_TOPIC)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    layers = []
    for batch in np.array_split(np.concatenate(texts)[order], 24):
        tokens = tokenizer(
            batch.tolist(), padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
        )
        with torch.no_grad():
            states = torch.stack(model(**tokens, output_hidden_states=True).hidden_states[5:])
        layers.append(states.where(tokens["attention_mask"][..., None].bool(), torch.nan).mT.numpy())
    fifth, sixth = np.concatenate(layers, 1)
    return {"tokens": sixth, "5": np.nanmean(fifth, 2), "6": np.nanmean(sixth, 2), "topic": order // TEXTS_A_TOPIC}


@_kept
def resnet() -> Arrays:
    """The mean feature of each of ResNet-50's stages on some of the Fashion-MNIST images: up to 2,048 columns."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("microsoft/resnet-50").eval()
    pixels = (torch.tensor(fashion()[0][:PICTURES]).float().expand(-1, 3, -1, -1) - 115) / 58
    with torch.no_grad():
        batches = [model(batch, output_hidden_states=True).hidden_states for batch in pixels.split(100)]
    return {str(at): torch.cat(stage).mean((2, 3)).numpy() for at, stage in enumerate(zip(*batches, strict=True))}


def _table(name: str) -> Pair:
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def _halves(images: np.ndarray, axis: int, flat: bool) -> Pair:
    first, second = (half.reshape(len(half), -1) if flat else half for half in np.split(images, 2, axis))
    return first, second


TUNED: dict[str, Callable[[], Pair]] = {
    "wine table, cultivar": partial(_table, "wine"),
    "digit pixels as columns, digit": partial(_table, "digits"),
    "fashion images, class": fashion,
    "fashion images, left and right": lambda: _halves(fashion()[0], 3, flat=False),
    "fashion pixels as columns, left and right": lambda: _halves(fashion()[0], 3, flat=True),
    "text embedding, topic": lambda: (minilm()["6"], minilm()["topic"]),
    "text layers 5 and 6": lambda: (minilm()["5"], minilm()["6"]),
    "text tokens, topic": lambda: (minilm()["tokens"], minilm()["topic"]),
}
UNSEEN: dict[str, Callable[[], Pair]] = {
    "breast cancer table, diagnosis": partial(_table, "breast_cancer"),
    "digit images, top and bottom": lambda: _halves(datasets.load_digits().images[:, None], 2, flat=False),
    "ResNet features, class": lambda: (resnet()["4"], fashion()[1][:PICTURES]),
    "ResNet stages 1 and 4": lambda: (resnet()["1"], resnet()["4"]),
}
