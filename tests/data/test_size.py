"""Wide tables cost time in proportion to their columns."""

import time

import numpy as np
import pandas as pd
import pytest

from mine.data import stores
from mine.data.describe import fingerprint
from tests.data.helpers import load, noise, pairs_of


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_ten_times_the_columns_take_about_ten_times_as_long_to_read(tmp_path, suffix):
    times = []
    for columns in (20, 200, 2000):  # the first pays for imports
        frame, path = pd.DataFrame(noise(20, columns)).add_prefix("g"), tmp_path / f"{columns}.{suffix}"
        getattr(frame, f"to_{suffix}")(path)
        times.append(seconds(lambda path=path: load(path, y="g0")))
    assert times[2] < 25 * times[1]  # a scan for each column took 70 times as long
    np.testing.assert_array_equal(load(path, x=["g7", "g3"], y="g0").x.numeric, frame[["g7", "g3"]])


def test_a_batch_of_a_large_frame_is_fetched_as_quickly_as_one_of_a_small_frame(monkeypatch):
    frame = pd.DataFrame(noise(300, 1000)).add_prefix("g").astype({"g1": np.float32}).assign(g2=1.0)
    small = pairs_of(frame, noise(300))
    monkeypatch.setattr(stores, "SMALL_VALUES", 1000)
    large, rows = pairs_of(frame, noise(300)), np.arange(0, 300, 30)
    assert fingerprint(large) == fingerprint(small)
    quick, slow = (seconds(lambda x=pairs.x: [x.numeric[rows] for _ in range(300)]) for pairs in (small, large))
    assert slow < 30 * quick  # a visit to each column took 1,000 times as long
