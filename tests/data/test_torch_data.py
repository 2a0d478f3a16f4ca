"""A Dataset, a DataLoader or a Hugging Face dataset gives the rows that its arrays give."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset, WeightedRandomSampler

import mine
from mine.data.convert import split_pairs
from mine.data.describe import fingerprint
from mine.io import limits
from tests.data.helpers import noise, pairs_of

X, Y = torch.tensor(noise(40, 4)), torch.arange(40) % 3
PAIRS = TensorDataset(X, Y)
PIXELS = np.random.default_rng(0).integers(256, size=(40, 6, 8), dtype=np.uint8)


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.item(index)


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Doubled(TensorDataset):
    def __getitem__(self, index):
        return 2 * X[index], Y[index]


def read(data, seed=0):
    return fingerprint(pairs_of(*split_pairs(data, seed, False)))


def sequence(index):
    return X[: 5 + index % 4, :2] + index


# name: the dataset, and the x and y that it holds
CASES = {
    "tensors": (PAIRS, X, Y),
    "a subset": (Subset(PAIRS, range(5, 35)), X[5:35], Y[5:35]),
    "a subclass": (Doubled(X, Y), 2 * X, Y),
    "a stream": (Stream(list(zip(X, Y, strict=True))), X, Y),
    "lists and text": (Items(lambda i: (X[i].tolist(), "abc"[i % 3])), X, ["abc"[i % 3] for i in range(40)]),
    "dicts": (Items(lambda i: {"y": Y[i], "x": {"a": X[i, 0], "b": X[i, 1]}}), {"a": X[:, 0], "b": X[:, 1]}, Y),
}


@pytest.mark.parametrize("batch_size", [None, 4, 7], ids=["dataset", "square batches", "ragged batches"])
@pytest.mark.parametrize("name", CASES)
def test_pairs_are_read_as_their_arrays(name, batch_size):
    data, x, y = CASES[name]
    assert read(DataLoader(data, batch_size) if batch_size else data) == fingerprint(pairs_of(x, y))


def test_pictures_and_sequences_of_any_length():
    assert read(Items(lambda i: (Image.fromarray(PIXELS[i]), Y[i]))) == fingerprint(pairs_of(PIXELS[..., None], Y))
    assert read(Items(lambda i: (sequence(i), Y[i]))) == fingerprint(pairs_of(list(map(sequence, range(40))), Y))


@pytest.mark.parametrize(
    "x", [TensorDataset(X), DataLoader(TensorDataset(X), 7), DataLoader(X, 7), Items(X.__getitem__)]
)
def test_a_dataset_of_one_part_is_one_side(x):
    assert fingerprint(pairs_of(x, TensorDataset(Y))) == fingerprint(pairs_of(X, Y))


def test_a_shuffled_loader_keeps_its_pairs_follows_the_seed_and_leaves_the_random_state():
    loader, state = DataLoader(TensorDataset(X, 2 * X), 7, shuffle=True), torch.get_rng_state()
    x, y = map(torch.stack, split_pairs(loader, 0, False))
    assert torch.equal(2 * x, y) and not torch.equal(x, X)
    assert read(loader) == read(loader) != read(loader, seed=1)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((PAIRS, Y), "pass it alone"),
        ((X,), "y is missing"),
        ((TensorDataset(X, Y, Y),), "has 3 parts"),
        ((Stream([]),), "empty"),
        ((DataLoader(PAIRS, None),), "batch_size=None"),
        ((DataLoader(TensorDataset(X), 8, shuffle=True), Y), "x shuffles"),
        ((DataLoader(PAIRS, 8, shuffle=True), None, Y), "cannot be matched with given"),
        ((DataLoader(PAIRS, 8, sampler=WeightedRandomSampler([1.0] * 40, 40)),), "with replacement"),
    ],
)
def test_what_would_be_misread_is_refused(arguments, words):
    with pytest.raises(mine.InputError, match=words):
        mine.estimate(*arguments)


def test_an_endless_stream_meets_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 2**16)
    with pytest.raises(mine.InputError, match="limit"):
        read(Stream(iter(lambda: (1.0, 2.0), None)))


def test_hugging_face_columns():
    import datasets  # slow, so only here

    table = datasets.Dataset.from_dict({"x": X.tolist(), "y": Y.tolist(), "image": list(map(Image.fromarray, PIXELS))})
    order = np.random.default_rng(0).permutation(40)
    table = table.select(order)
    assert fingerprint(pairs_of(table["x"], table["y"])) == fingerprint(pairs_of(X[order], Y[order]))
    as_tensors = table.with_format("torch")
    assert fingerprint(pairs_of(as_tensors["x"], as_tensors["y"])) == fingerprint(pairs_of(X[order].float(), Y[order]))
    for images in (table["image"], table.select_columns("image")):
        np.testing.assert_array_equal(pairs_of(images, table["y"]).x.pixels[:], PIXELS[order, None])
    with pytest.raises(mine.InputError, match="splits 'train', 'test'"):
        pairs_of(table.train_test_split(), Y)
