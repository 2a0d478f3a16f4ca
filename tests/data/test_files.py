import pickle
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

from mine.data.describe import fingerprint
from mine.errors import InputError
from tests.data.helpers import load, noise, notices, pairs_of

ARRAYS = {"layer": noise(40, 3), "other": noise(40, 2, seed=1), "target": np.arange(40) % 2}
TENSORS = {name: torch.tensor(array) for name, array in ARRAYS.items()}


def save_hdf5(path, transposed=False, file_options=None, **options):
    with h5py.File(path, "w", **(file_options or {})) as file:
        for name, array in ARRAYS.items():
            file.create_dataset(name, data=np.atleast_2d(array.T) if transposed else array, **options)


def save_matlab_hdf5(path):
    save_hdf5(path, transposed=True, file_options={"userblock_size": 512})
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "a.npz": lambda path: np.savez_compressed(path, **ARRAYS, note=3.0),
    "a.safetensors": lambda path: safetensors.torch.save_file(TENSORS, path),
    "a.pt": lambda path: torch.save(TENSORS | {"epoch": 3}, path),
    "a.h5": save_hdf5,
    "packed.hdf5": lambda path: save_hdf5(path, compression="gzip"),
    "a.mat": lambda path: scipy.io.savemat(path, ARRAYS),
    "v73.mat": save_matlab_hdf5,
    "a.parquet": lambda path: pd.DataFrame({name: list(array) for name, array in ARRAYS.items()}).to_parquet(path),
    "a.feather": lambda path: pd.DataFrame({name: list(array) for name, array in ARRAYS.items()}).to_feather(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_key_picks_the_array(tmp_path, name):
    WRITERS[name](tmp_path / name)
    pairs = load(tmp_path / name, x="layer", y="target")
    np.testing.assert_array_equal(pairs.x.numeric, ARRAYS["layer"])
    np.testing.assert_array_equal(pairs.y.codes[:, 0], ARRAYS["target"])
    with pytest.raises(InputError, match="Did you mean 'layer'"):
        load(tmp_path / name, x="layr", y="target")


@pytest.mark.parametrize("name", [*WRITERS, "a.npy", "a.xlsx"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named(tmp_path, name, share):
    path = tmp_path / name
    others = {"a.npy": lambda path: np.save(path, noise(40, 3)), "a.xlsx": pd.DataFrame(noise(40, 3)).to_excel}
    (WRITERS | others)[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        load(path, x="layer", y="target")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["a.pkl", "a.csv", "a.npy", "a.npz", "a.pt"])
def test_a_pickle_is_never_loaded(tmp_path, name):
    path, traps = tmp_path / name, np.array([Trap(tmp_path / "ran")] * 40)
    writers = {".npy": np.save, ".npz": lambda p, a: np.savez(p, x=a, y=a), ".pt": lambda p, a: torch.save(a, p)}
    writers.get(path.suffix, lambda p, a: p.write_bytes(pickle.dumps(a)))(path, traps)
    with pytest.raises(InputError, match=f"{name} holds pickled"):
        load(path)
    assert not (tmp_path / "ran").exists()


def test_two_npy_files_equal_the_same_arrays_in_python(tmp_path):
    labels = np.array(["cat", "dog"])[ARRAYS["target"]]
    np.save(tmp_path / "x.npy", ARRAYS["layer"])
    np.save(tmp_path / "y.npy", labels)
    pairs = load(x_path=tmp_path / "x.npy", y_path=tmp_path / "y.npy")
    assert fingerprint(pairs) == fingerprint(pairs_of(ARRAYS["layer"], labels))
    np.testing.assert_array_equal(load(tmp_path / "x.npy", y=1).x.numeric, ARRAYS["layer"][:, [0, 2]])


def test_an_archive_needs_keys_unless_they_are_x_and_y(tmp_path):
    np.savez(tmp_path / "xy.npz", X=ARRAYS["layer"], y=ARRAYS["target"], mi=0.5)
    assert load(tmp_path / "xy.npz").x.numeric.shape == (40, 3)
    np.savez(tmp_path / "a.npz", **ARRAYS)
    with pytest.raises(InputError, match=r"data\.x.*'layer', 'other'"):
        load(tmp_path / "a.npz", y="target")
    assert load(tmp_path / "a.npz", x="*", y="target").x.numeric.shape == (40, 5)


def test_nested_and_ragged_and_bf16_tensors(tmp_path):
    ragged = [torch.ones(1 + i % 3) * i for i in range(40)]
    torch.save({"run": {"traces": ragged, "half": TENSORS["layer"].bfloat16()}}, tmp_path / "a.pt")
    pairs = load(tmp_path / "a.pt", x="run/traces", y="run/half")
    np.testing.assert_array_equal(pairs.x.steps[4], [[4, 4, np.nan]])
    np.testing.assert_allclose(pairs.y.numeric, ARRAYS["layer"], rtol=0.01)


def test_a_matlab_cell_array_holds_sequences(tmp_path):
    cells = np.empty((40, 1), object)
    cells[:, 0] = [np.arange(1.0 + i % 3) + i for i in range(40)]
    scipy.io.savemat(tmp_path / "a.mat", {"x": cells, "y": ARRAYS["target"]})
    np.testing.assert_array_equal(load(tmp_path / "a.mat").x.steps[:2, 0], [[0, np.nan, np.nan], [1, 2, np.nan]])


def test_parquet_equals_the_frame(tmp_path):
    frame = pd.DataFrame(
        {
            "a": pd.array([None, *range(0, 78, 2)], "Int64"),
            "flag": pd.array([True, None, *[False, True] * 19], "boolean"),
            "kind": pd.Categorical(["u", "v", None, "u"] * 10),
            "when": pd.date_range("2024-01-01", periods=40, tz="Europe/Paris"),
            "y": noise(40),
        },
        index=np.random.default_rng(0).permutation(40),
    )
    frame.to_parquet(tmp_path / "a.parquet")
    expected = pairs_of(frame.drop(columns="y"), frame["y"])
    assert len(expected) == 28
    assert fingerprint(load(tmp_path / "a.parquet", y="y")) == fingerprint(expected)


TABLE = pd.DataFrame({"a.b": noise(48).round(3), "y": ["u", "v"] * 24})


def save_parts(folder):
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    for part in range(12):
        TABLE[4 * part : 4 * part + 4].to_parquet(folder / f"part.{part}.parquet")


TABLE_WRITERS = {
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.ndjson.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.arrow": TABLE.to_feather,
    "t.csv.zip": lambda path: TABLE.to_csv(path, index=False),
    "t.parquet": save_parts,
}


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_a_table_reads_the_same_in_any_format(tmp_path, name):
    TABLE_WRITERS[name](tmp_path / name)
    pairs = load(tmp_path / name, y="y")
    assert fingerprint(pairs) == fingerprint(pairs_of(TABLE[["a.b"]], TABLE["y"])) and not pairs.notices


def test_a_partitioned_folder_has_its_key_as_a_column_but_no_order(tmp_path):
    TABLE.to_parquet(tmp_path / "t", partition_cols=["y"])
    expected = TABLE.sort_values("y", kind="stable")
    assert fingerprint(load(tmp_path / "t", y="y")) == fingerprint(pairs_of(expected[["a.b"]], expected["y"]))
    np.save(tmp_path / "y.npy", noise(48))
    with pytest.raises(InputError, match=r"no order.*data\.id"):
        load(x_path=tmp_path / "t", y_path=tmp_path / "y.npy")


def test_a_zip_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", TABLE.to_csv(index=False))
        archive.writestr("__MACOSX/data/._t.csv", "a Mac's metadata")
    assert len(load(tmp_path / "t.zip", y="y")) == 48
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", "a,b")
    with pytest.raises(InputError, match=r"one table.*'data/t\.csv', 'other\.csv'"):
        load(tmp_path / "t.zip", y="y")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_matrix(tmp_path, layout):
    dense = np.maximum(noise(40, 5), 0)
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_array(dense).asformat(layout))
    np.testing.assert_array_equal(load(tmp_path / "x.npz", y=4).x.numeric, dense[:, :4])


def test_a_time_column_of_a_matrix_sorts_the_rows_and_must_be_whole(tmp_path):
    table = noise(40, 3)
    np.save(tmp_path / "a.npy", table)
    np.testing.assert_array_equal(load(tmp_path / "a.npy", y=1, time=0).x.numeric, table[table[:, 0].argsort(), 2:])
    table[7, 0] = np.nan
    np.save(tmp_path / "a.npy", table)
    with pytest.raises(InputError, match=r"time is missing.*row 7"):
        load(tmp_path / "a.npy", y=1, time=0)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    save_hdf5(tmp_path / "a.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"mine-mi\[hdf5\]"):
        load(tmp_path / "a.h5")


def test_missing_paths(tmp_path):
    with pytest.raises(InputError, match=r"no file .*nope\.csv"):
        load(tmp_path / "nope.csv")
    with pytest.raises(InputError, match=r"needs data\.path"):
        load(x_path="a.npy")


@pytest.fixture
def two_tables(tmp_path):
    def save(left, right):
        left.to_csv(tmp_path / "x.csv", index=False)
        right.to_csv(tmp_path / "y.csv", index=False)
        return {"x_path": tmp_path / "x.csv", "y_path": tmp_path / "y.csv"}

    return save


LEFT = pd.DataFrame({"id": [f"p{i}" for i in range(40)], "a": noise(40)})
RIGHT = pd.DataFrame({"ID": LEFT["id"], "b": 2 * LEFT["a"]}).sample(frac=1, random_state=0)


def test_files_join_on_an_id(two_tables):
    pairs = load(**two_tables(LEFT[2:], RIGHT[RIGHT["ID"] != "p9"]), id="id")
    assert len(pairs) == 37
    np.testing.assert_array_equal(2 * pairs.x.numeric, pairs.y.numeric)
    assert "1 rows of" in notices(pairs)["rows_dropped"] and "2 rows of" in notices(pairs)["rows_dropped"]


def test_files_with_ids_in_another_order_are_not_paired_by_position(two_tables):
    with pytest.raises(InputError, match=r"data\.id=id"):
        load(**two_tables(LEFT, RIGHT), x="a", y="b")


@pytest.mark.parametrize("ids", [LEFT["id"], 1000 + 3 * np.arange(40), np.arange(40)])
@pytest.mark.parametrize("name", ["", "patient"])
def test_ids_under_two_names_are_noticed_and_joined(two_tables, ids, name):
    left = pd.DataFrame({name: ids, "a": LEFT["a"]})
    paths = two_tables(left, pd.DataFrame({"b": 2 * LEFT["a"], "sample": ids}).sample(frac=1, random_state=0))
    with pytest.raises(InputError, match=rf"'{name or 'Unnamed: 0'}' of .*'sample' of .*data\.id=sample"):
        load(**paths, y="b")
    pairs = load(**paths, id="sample")
    np.testing.assert_array_equal(2 * pairs.x.numeric, pairs.y.numeric)


def test_rankings_and_row_numbers_are_not_taken_for_ids(two_tables):
    ranks = np.random.default_rng(0).permutation(40)
    left = pd.DataFrame({"first": ranks[::-1], "a": noise(40)})
    assert len(load(**two_tables(left, pd.DataFrame({"second": ranks, "b": noise(40)})), y="second")) == 40
    right = pd.DataFrame({"n": np.arange(1, 41), "b": noise(40)})
    assert len(load(**two_tables(left.assign(first=range(40)), right), x="a", y="b")) == 40


def test_repeated_ids_need_groups(two_tables):
    paths = two_tables(pd.concat([LEFT, LEFT]), RIGHT)
    with pytest.raises(InputError, match=r"'p0' occurs again.*line 42"):
        load(**paths, id="id")
    pairs = load(**paths, id="id", groups="id")
    np.testing.assert_array_equal(2 * pairs.x.numeric, pairs.y.numeric)
    np.testing.assert_array_equal(pairs.groups[:40], pairs.groups[40:])


def test_ids_with_nothing_in_common(two_tables):
    with pytest.raises(InputError, match="no id in common"):
        load(**two_tables(LEFT.assign(id=range(40)), RIGHT), id="id")


def test_an_empty_line_in_one_file_shifts_no_rows(two_tables):
    left, right = LEFT[["a"]].copy(), 2 * LEFT[["a"]].rename(columns={"a": "b"})
    left.loc[5], right.loc[30] = np.nan, np.nan
    pairs = load(**two_tables(left, right))
    assert len(pairs) == 38 and "rows_dropped" in notices(pairs)
    np.testing.assert_array_equal(2 * pairs.x.numeric, pairs.y.numeric)
