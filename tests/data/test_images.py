import shutil
import tempfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mine.data import images, spool
from mine.errors import InputError
from tests.data.helpers import data_settings, load, load_pairs, notices, pairs_of

MODES = ["RGB", "L", "RGBA", "P", "CMYK", "I;16"]


@pytest.fixture
def folder(tmp_path):
    """Image i is a uniform grey of 10 i, in a size and mode of its own."""
    for i in range(24):
        mode, size = MODES[i % 6], (20 + 4 * (i % 3), 12)
        image = Image.new("L", size, 10 * i).convert(mode) if mode != "I;16" else Image.new(mode, size, 2570 * i)
        path = tmp_path / ("dark" if i < 12 else "light") / f"{i:02d}.{'TIFF' if mode == 'CMYK' else 'png'}"
        path.parent.mkdir(exist_ok=True)
        image.save(path)
    (tmp_path / "dark" / "._00.png").write_bytes(b"a Mac's metadata")
    (tmp_path / "dark" / "notes.txt").write_text("no image")
    return tmp_path


@pytest.mark.parametrize("memory", [spool.IN_MEMORY_BYTES, 0])
def test_a_folder_per_class_in_mixed_sizes_and_modes(folder, monkeypatch, memory):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", memory)
    pairs = load(folder)
    assert pairs.x.pixels.shape == (24, 3, 12, 24) and pairs.y.categories == (("dark", "light"),)
    np.testing.assert_allclose(pairs.x.pixels.mean(axis=(1, 2, 3)), 10 * np.arange(24), atol=0.01)
    np.testing.assert_array_equal(pairs.y.codes[:, 0], np.arange(24) >= 12)


def test_size_and_progress_bar(folder, capsys):
    pairs = load_pairs(data_settings("file", path=folder, image_size=8), seed=0, progress=True)
    assert pairs.x.pixels.shape == (24, 3, 4, 8)
    assert "Decoding images" in capsys.readouterr().err


def test_a_column_of_paths_starts_at_the_tables_folder(folder):
    paths = [str(path.relative_to(folder)) for path in sorted(folder.glob("*/[0-9]*"), reverse=True)]
    table = pd.DataFrame({"file": [None, *paths[1:]], "level": np.arange(23, -1, -1) * 10.0})
    table.to_csv(folder / "list.csv", index=False)
    pairs = load(folder / "list.csv", y="level")
    np.testing.assert_allclose(pairs.x.pixels.mean(axis=(1, 2, 3)), pairs.y.numeric[:, 0], atol=0.01)
    assert notices(pairs)["rows_dropped"].startswith("1 of 24")
    (folder / paths[3]).unlink()
    with pytest.raises(InputError, match=r"no image .*20\.png.*line 5"):
        load(folder / "list.csv", y="level")


@pytest.mark.parametrize("kept", [0, 45])
def test_an_unreadable_image_is_named(folder, kept):
    path = folder / "dark" / "06.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read the image .*06\.png"):
        load(folder)


def test_too_many_pixels(folder, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 300)
    with pytest.raises(InputError, match=r"02\.png has more than the limit"):
        load(folder)


def test_a_full_temporary_folder_is_named(folder, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match=f"{tempfile.gettempdir()}.*TMPDIR"):
        load(folder)


def save_greys(folder, pattern, pages=lambda i: [Image.new("L", (8, 8), 10 * i)]):
    """24 images: dark ones first, and each third in val."""
    paths = []
    for i in range(24):
        paths.append(folder / pattern.format(i=i, label=["dark", "light"][i >= 12], split="train" if i % 3 else "Val"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        first, *rest = pages(i)
        first.save(paths[-1], **({"save_all": True, "append_images": rest} if rest else {}))
    return paths


@pytest.mark.parametrize(
    "pattern", ["{split}/{label}/{i}.png", "{label}/{split}/{i}.png", "{label}/{i}.jfif", "{label}/{i}.avif"]
)
def test_layouts_and_formats_of_a_folder(tmp_path, pattern):
    save_greys(tmp_path, pattern)
    pairs = load(tmp_path)
    assert len(pairs) == 24 and pairs.y.categories == (("dark", "light"),) and "files_skipped" not in notices(pairs)
    np.testing.assert_array_equal(pairs.y.codes[:, 0], pairs.x.pixels.mean(axis=(1, 2, 3)) > 115)


def test_splits_without_classes_are_the_classes(tmp_path):
    save_greys(tmp_path, "{split}/{i}.png")
    assert load(tmp_path).y.categories == (("Val", "train"),)


def test_a_linked_class_is_read_and_no_folder_twice(tmp_path):
    save_greys(tmp_path / "photos", "train/{label}/{i:02d}.png")
    (tmp_path / "photos/train/light").rename(tmp_path / "elsewhere")
    (tmp_path / "photos/train/light").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/train/dark/loop").symlink_to(tmp_path / "photos")
    pairs = load(tmp_path / "photos")
    assert len(pairs) == 24 and pairs.y.categories == (("dark", "light"),)


def test_skipped_files_are_counted(folder):
    Image.new("L", (8, 8)).save(folder / "loose.png")
    message = notices(load(folder))["files_skipped"]
    assert message.startswith("Skipped 2 ") and "'dark/notes.txt', 'loose.png'" in message


def test_a_tiffs_pages_are_channels_but_not_its_preview(tmp_path):
    def pages(i):
        return [Image.new("L", (8, 8), 7), Image.new("L", (8, 8), 10 * i), Image.new("L", (4, 4))]

    paths = save_greys(tmp_path, "{label}/{i:02}.tif", pages)
    for pairs in load(tmp_path), pairs_of(paths, np.arange(24) >= 12):
        np.testing.assert_array_equal(pairs.x.pixels.mean(axis=(2, 3)), [[7, 10 * i] for i in range(24)])
    Image.new("L", (8, 8)).save(paths[3])
    with pytest.raises(InputError, match=r"has 2 pages, but .*03\.tif has 1"):
        load(tmp_path)


def test_an_animations_later_frames_are_counted(tmp_path):
    save_greys(tmp_path, "{label}/{i}.gif", lambda i: [Image.new("L", (8, 8), grey) for grey in (10 * i, 255)])
    assert "of 24 animations" in notices(load(tmp_path))["frames_dropped"]
