import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mine.data.files import images
from mine.data.load import load_pairs
from mine.errors import InputError
from tests.data.helpers import data_settings, load, notices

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


@pytest.mark.parametrize("memory", [images.MEMORY_BYTES, 0])
def test_a_folder_per_class_in_mixed_sizes_and_modes(folder, monkeypatch, memory):
    monkeypatch.setattr(images, "MEMORY_BYTES", memory)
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
