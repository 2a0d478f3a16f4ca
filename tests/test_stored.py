"""Results and critics, written and read back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mine
from tests.helpers import brief, gaussian, normal, skewed

FORMATS = Path(__file__).parent / "formats"


def mixed(rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(size=rows), "site": rng.choice(["n", "s"], rows)})
    return x, np.sin(2 * x["a"]) + (x["site"] == "n") + 0.3 * rng.normal(size=rows)


def labelled(rows, seed):
    label = np.random.default_rng(seed).integers(3, size=rows)
    return np.array(["a", "b", "c"])[label], label[:, None] * 2.0 + normal(rows, 2, seed=seed)


def images(rows, seed):
    label = np.random.default_rng(seed).integers(2, size=rows)
    return normal(rows, 1, 4, 4, seed=seed) + label[:, None, None, None], label


def rotated(rows, seed):
    x, y = gaussian(3, 0.9, rows, seed)
    return x, y**3 @ np.linalg.qr(normal(3, 3))[0]


@pytest.mark.parametrize(
    ("draw", "overrides"),
    [
        (mixed, ["training.ensemble=2"]),
        (skewed, ["training.max_steps=120"]),
        (labelled, []),
        (rotated, []),
        (images, []),
        (labelled, ["experiment=textbook"]),
    ],
)
def test_a_saved_critic_scores_new_pairs_as_before(tmp_path, draw, overrides):
    result = brief(*draw(1500, 0), "training.max_steps=30", *overrides)
    result.critic.save(tmp_path / "critic.safetensors")
    x, y = draw(1000, 1)
    random_state = torch.get_rng_state()
    scores = mine.load_critic(tmp_path).score(x, y)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert scores == pytest.approx(result.critic.score(x, y), abs=1e-5)  # rounding can follow the memory's layout
    assert result.critic.parts[0].architecture.is_corrected or draw is not skewed
    assert scores.mean() == pytest.approx(result.mi, abs=0.15)
    assert result.mi > 0.03
    assert result.critic.score(x[:1], y[:1]) == pytest.approx(scores[:1], abs=1e-4)


def test_a_result_reads_back_whole(tmp_path):
    result = brief(*labelled(300, 0), "evaluation.pointwise=true")
    files = result.write(tmp_path, "run-id")
    assert {file.name for file in files} == {path.name for path in tmp_path.iterdir()}
    stored = mine.Result.read(tmp_path)
    assert stored.to_dict() == result.to_dict()
    pd.testing.assert_series_equal(stored.pointwise, result.pointwise)
    record = json.loads((tmp_path / "result.json").read_text())
    assert (record["mlflow_run_id"], record["units"], record["rows"]) == ("run-id", "nats", 300)
    assert record["warnings"][0].keys() == {"code", "message"}


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in FORMATS.glob("v*/scored.csv")), ids=lambda folder: folder.name
)
def test_what_each_release_stored_still_opens(folder):
    result, expected = mine.Result.read(folder), pd.read_csv(folder / "scored.csv")
    assert result.mi == json.loads((folder / "result.json").read_text())["mi"]
    assert result.critic.score(expected, expected[["y"]]) == pytest.approx(expected["score"], abs=1e-3)
    assert len(result.plot().axes) == 3


def test_other_files_are_refused_unopened(tmp_path):
    torch.save({"weights": 1}, tmp_path / "model.pt")
    with pytest.raises(mine.InputError, match=r"model\.pt is not a saved critic"):
        mine.load_critic(tmp_path / "model.pt")
    (tmp_path / "result.json").write_text('{"format_version": 99}')
    with pytest.raises(mine.InputError, match="later release"):
        mine.Result.read(tmp_path)
