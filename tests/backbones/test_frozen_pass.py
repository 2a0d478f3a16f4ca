"""What the frozen pass gives, against transformers used by hand, one row at a time."""

import numpy as np
import pytest
import torch
from PIL import Image

from mine import InputError
from mine.backbones.conform import conform
from mine.backbones.frozen import CPU, FrozenPass, encode_again
from mine.config.compose import compose
from mine.data import spool
from mine.data.describe import fingerprint
from mine.data.load import make_pairs
from mine.nn.signed_gem import SignedGeM
from tests.backbones.models import images, texts, transformers

OPTIONS = compose(["encoder.x.backbone=any"]).data
ROWS = 24


def read(x):
    return make_pairs(x, np.arange(len(x)) % 2, None, None, OPTIONS)


def encoded(x, folder, max_tokens=512):
    return FrozenPass(read(x).x, str(folder), "x", max_tokens, None).run(CPU, False)


@torch.no_grad()
def by_hand(folder, rows, **config):
    """Each row's tokens, (L, width)."""
    model = transformers.AutoModel.from_pretrained(folder, **config)
    if isinstance(rows[0], str):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = model.encoder if model.config.model_type == "t5" else getattr(model, "text_model", model)
        return [model(tokenizer(row, return_tensors="pt").input_ids).last_hidden_state[0] for row in rows]
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    model = getattr(model, "vision_model", model)
    found = [model(**processor(row.convert("RGB"), return_tensors="pt")).last_hidden_state[0] for row in rows]
    return [own if own.dim() == 2 else own.flatten(1).T for own in found]


def assert_pools(table, tokens):
    means = np.delete(np.stack([own.mean(0) for own in tokens]), table.backbone.schema["constant"], 1)
    assert table.numeric[:] == pytest.approx(means, abs=1e-5)
    cubic = torch.stack([torch.cat([own, -own], 1).relu().pow(3).mean(0).pow(1 / 3) for own in tokens])
    found = SignedGeM(3).interpolate(torch.tensor(table.backbone.power_means).view(len(tokens), -1, 32))
    torch.testing.assert_close(found, cubic, rtol=0.02, atol=1e-5)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5", "clip"])
def test_texts_are_pooled_without_their_padding(model, kind):
    rows, _ = texts(ROWS, longest=15)
    assert_pools(encoded(rows, model(kind)), by_hand(model(kind), rows))


@pytest.mark.parametrize("kind", ["vit", "resnet", "clip"])
def test_images_get_the_models_own_preprocessing(model, kind):
    rows, _ = images(ROWS)
    assert_pools(encoded(rows, model(kind)), by_hand(model(kind), [*map(Image.fromarray, rows)]))


def test_vit_mae_sees_every_patch_and_gives_the_same_each_time(model):
    rows, _ = images(ROWS)
    first, second = encoded(rows, model("vit_mae")), encoded(rows, model("vit_mae"))
    assert np.array_equal(first.backbone.power_means, second.backbone.power_means)
    assert_pools(first, by_hand(model("vit_mae"), [*map(Image.fromarray, rows)], mask_ratio=0.0))


def test_any_other_model_that_is_random_in_eval_mode_is_refused(model, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda _, x: torch.nn.functional.dropout(x, 0.5))
    with pytest.raises(InputError, match="random even in eval mode"):
        encoded(texts(ROWS)[0], model("bert"))


def test_any_scale_and_layout_of_pixels_gives_the_same(model):
    rows = images(ROWS)[0][:, :10, :, 0]
    rows[0, 0, :2] = 0, 255
    expected = by_hand(model("vit"), [*map(Image.fromarray, rows)])
    for same in (rows, rows / 255, (rows[:, None] - 73.0) / 90, torch.tensor(rows)[:, None].expand(-1, 3, -1, -1)):
        assert_pools(encoded(same, model("vit")), expected)


def test_images_of_many_sizes_reach_it_whole_from_memory_or_files_and_gaps_are_dropped(model, tmp_path):
    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(rng.integers(256, size=(70 + at, 99 - at, 3), dtype=np.uint8)) for at in range(ROWS)]
    paths = [str(tmp_path / f"{at}.png") for at in range(ROWS)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    expected = by_hand(model("vit"), pictures)
    for rows in (pictures, [None, *paths], [None, *(np.moveaxis(own, -1, 0) for own in map(np.array, pictures))]):
        table = encoded(rows, model("vit"))
        assert_pools(table, expected)
    assert_pools(conform(paths[:1], table.backbone.schema, "x"), expected[:1])


def test_new_images_on_another_scale_are_refused(model):
    rows, _ = images(ROWS)
    for trained, new in ((rows, rows / 255), (rows / 255, rows)):
        with pytest.raises(InputError, match="Rescale"):
            encode_again(read(new).x, encoded(trained, model("vit")).backbone.schema, "x")


def test_a_large_output_lies_on_disk(model, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100)
    rows, _ = texts(ROWS)
    table = encoded(rows, model("bert"))
    assert isinstance(table.backbone.power_means, np.memmap)
    assert_pools(table, by_hand(model("bert"), rows))


@pytest.mark.parametrize(("max_tokens", "kept", "fix"), [(512, 22, "model's limit"), (10, 8, "max_tokens")])
def test_long_texts_are_cut_and_counted(model, max_tokens, kept, fix):
    rows = [*texts(ROWS)[0], "cat " * kept, "dog " * (kept + 1), "w1 " * 99]
    frozen = FrozenPass(read(rows).x, str(model("bert")), "x", max_tokens, None)
    assert_pools(frozen.run(CPU, False), by_hand(model("bert"), [" ".join(row.split()[:kept]) for row in rows]))
    (notice,) = frozen.notices
    assert notice.code == "texts_truncated" and "of 2 of the 27" in notice.message and fix in notice.message


def test_missing_texts_are_dropped_and_the_fingerprint_sees_every_character():
    rows = ["x" * 2000 + "a", *texts(ROWS)[0], None, " ", float("nan")]
    assert list(read(rows).x.strings) == rows[:-3]
    assert fingerprint(read(rows)) != fingerprint(read(["x" * 2000 + "b", *rows[1:]]))
